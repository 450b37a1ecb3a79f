package apitest

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func (s *system) newSDKClient(token string) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey(token)))
}

func newChatParams(model string) openai.ChatCompletionNewParams {
	messages := []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Capital?")}
	return openai.ChatCompletionNewParams{Model: model, Messages: messages}
}

// checkPlainAndStreamed sends params without and with streaming, and calls check with each completion.
func (s *system) checkPlainAndStreamed(params openai.ChatCompletionNewParams, check func(openai.ChatCompletion)) {
	plain, err := s.newSDKClient("any").Chat.Completions.New(s.t.Context(), params)
	assert.NoError(s.t, err)
	check(*plain)

	params.StreamOptions.IncludeUsage = openai.Bool(true)
	stream := s.newSDKClient("any").Chat.Completions.NewStreaming(s.t.Context(), params)
	var accumulator openai.ChatCompletionAccumulator
	for stream.Next() {
		assert.Equal(s.t, "chunk is accepted", accumulator.AddChunk(stream.Current()), true)
	}
	assert.NoError(s.t, stream.Err())
	check(accumulator.ChatCompletion)
}

func TestChat_WorksWithOpenAISDK(t *testing.T) {
	s := startSystem(t, "")
	for range 2 {
		var httpResponse *http.Response
		_, err := s.newSDKClient("any").Chat.Completions.New(t.Context(), newChatParams("chat"),
			option.WithResponseInto(&httpResponse), option.WithHeader("Idempotency-Key", "k"))
		assert.NoError(t, err)
		assert.Equal(t, "degradation level", httpResponse.Header.Get("X-Holdfast-Degradation-Level"), "minimal")
		assert.Equal(t, "provider", httpResponse.Header.Get("X-Holdfast-Provider"), "model")
		assert.Equal(t, "job id", httpResponse.Header.Get("X-Holdfast-Job-Id"), "k")
	}
	assert.Equal(t, "call count", s.model.Count(), 1)

	s.model.Respond(fake.Script(fake.Reply{Text: "Paris\n\ndata: [DONE]", Usage: job.Usage{InputTokens: 7, OutputTokens: 2}}))
	s.checkPlainAndStreamed(newChatParams("chat"), func(actual openai.ChatCompletion) {
		assert.Equal(t, "content", actual.Choices[0].Message.Content, "Paris\n\ndata: [DONE]")
		assert.Equal(t, "finish reason", actual.Choices[0].FinishReason, "stop")
		assert.Equal(t, "total tokens", actual.Usage.TotalTokens, 9)
	})
	s.checkPlainAndStreamed(newChatParams("echo"), func(actual openai.ChatCompletion) {
		assert.Equal(t, "echoed input", actual.Choices[0].Message.Content, `{"messages":[{"content":"Capital?","role":"user"}]}`)
	})

	toolCalls := []fake.ToolCall{{Name: "find"}, {ID: "b", Name: "find", Arguments: `{"q":1}`}}
	s.model.Respond(fake.Script(fake.Reply{ToolCalls: toolCalls}))
	withTools := newChatParams("chat")
	withTools.Tools = append(withTools.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "find"}))
	s.checkPlainAndStreamed(withTools, func(actual openai.ChatCompletion) {
		assert.Equal(t, "finish reason", actual.Choices[0].FinishReason, "tool_calls")
		call := actual.Choices[0].Message.ToolCalls[1]
		assert.Equal(t, "second tool call", call.ID+call.Function.Name+call.Function.Arguments, `bfind{"q":1}`)
	})

	s.model.Respond(fake.Script(fake.Reply{
		Body: `{"choices":[{"message":{"content":"A"},"finish_reason":"stop"},{"message":{"content":"B"},"finish_reason":"stop"}]}`,
	}))
	withTwoChoices := newChatParams("chat")
	withTwoChoices.N = openai.Int(2)
	s.checkPlainAndStreamed(withTwoChoices, func(actual openai.ChatCompletion) {
		assert.Equal(t, "contents of both choices", actual.Choices[0].Message.Content+actual.Choices[1].Message.Content, "AB")
	})

	s.model.Respond(fake.Script(fake.Reply{Text: "Par", CutOff: true}))
	withTokenLimit := newChatParams("chat")
	withTokenLimit.MaxCompletionTokens = openai.Int(1)
	s.checkPlainAndStreamed(withTokenLimit, func(actual openai.ChatCompletion) {
		assert.Equal(t, "truncated content", actual.Choices[0].Message.Content, "Par")
		assert.Equal(t, "finish reason", actual.Choices[0].FinishReason, "length")
	})

	models, err := s.newSDKClient("any").Models.List(t.Context())
	assert.NoError(t, err)
	assert.Equal(t, "model count", len(models.Data), 3)
}

func TestChat_ErrorsUseOpenAIFormatAndDisableSDKRetries(t *testing.T) {
	s := startSystem(t, "secret")
	for _, test := range []struct {
		token, model, expectedCode string
		expectedStatus             int
	}{
		{token: "wrong", model: "chat", expectedCode: "unauthorized", expectedStatus: 401},
		{token: "secret", model: "gpt-4o", expectedCode: "model_not_found", expectedStatus: 404},
		{token: "secret", model: "", expectedCode: "invalid_request", expectedStatus: 400},
		{token: "secret", model: "broken", expectedCode: "all_providers_failed", expectedStatus: 502},
	} {
		_, err := s.newSDKClient(test.token).Chat.Completions.New(t.Context(), newChatParams(test.model))
		apiError, ok := errors.AsType[*openai.Error](err)
		if !ok {
			t.Fatalf("actual error %v, expected an *openai.Error with code %s", err, test.expectedCode)
		}
		assert.Equal(t, "code", apiError.Code, test.expectedCode)
		assert.Equal(t, "status", apiError.StatusCode, test.expectedStatus)
		assert.Equal(t, "X-Should-Retry", apiError.Response.Header.Get("X-Should-Retry"), "false")
	}

	assert.Equal(t, "call count", s.broken.Count(), 1)
	s.sendRequest("GET /dlq", "", "Authorization", "Bearer secret").assertResponse(200, "letters.0.will_retry", "false")
	s.sendRequest("POST /v1/moderations", "", "Authorization", "Bearer secret").
		assertResponse(404, "error.type", "invalid_request_error")
}

func TestChat_DisconnectCancelsJob(t *testing.T) {
	s := startSystem(t, "")
	s.model.Respond(fake.Script(fake.Reply{Hang: true}))
	disconnect := runInBackground(t, func(ctx context.Context) error {
		_, err := s.newSDKClient("any").Chat.Completions.New(ctx, newChatParams("chat"), option.WithHeader("Idempotency-Key", "k"))
		assert.ErrorIs(t, "SDK error", err, context.Canceled)
		return nil
	})
	assert.NoError(t, s.model.Await(t.Context(), 1))

	disconnect()
	s.waitForField("/jobs/k", "state", "cancelled")
}

func TestChat_UserSetsJobUserAndReachesProvider(t *testing.T) {
	s := startSystem(t, "")
	longUser := strings.Repeat("é", 200)
	for index, test := range []struct{ sent, expected string }{
		{sent: `"alice"`, expected: "alice"},
		{sent: `"` + longUser + `"`, expected: longUser[:job.MaxID]},
		{sent: `"x` + longUser + `"`, expected: "x" + longUser[:job.MaxID-2]},
		{sent: `42`, expected: ""},
	} {
		body := `{"model": "chat", "user": ` + test.sent + `, "messages": [{"role": "user", "content": "Hi"}]}`
		chat := s.sendRequest("POST /v1/chat/completions", body).assertResponse(200)
		s.sendRequest("GET /jobs/"+chat.header.Get("X-Holdfast-Job-Id"), "").assertResponse(200, "user", test.expected)
		assert.Equal(t, "user sent to the provider", gjson.Get(s.model.Calls()[index].Body, "user").Raw, test.sent)
	}
}

func TestChat_OutputThatViolatesRequestedSchemaIsAnError(t *testing.T) {
	s := startSystem(t, "")
	const body = `{"model":"echo","messages":[{"role":"user","content":"Capital?"}],` +
		`"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":{"required":["city"]}}}}`
	s.sendRequest("POST /v1/chat/completions", body).assertResponse(http.StatusBadGateway, "error.code", "output_validation")
}

func TestChat_PassesOnCitationsAndUnknownMembers(t *testing.T) {
	s := startSystem(t, "")
	s.model.Respond(fake.Script(fake.Reply{Body: `{"novel":1,"choices":[{"finish_reason":"stop","message":{"content":"Paris",
		"annotations":[{"type":"url_citation","url_citation":{"url":"https://example.com/"}}]}}]}`}))
	s.sendRequest("POST /v1/chat/completions", `{"model": "chat", "unheard_of": 2, "messages": [{"role": "user", "content": "Hi"}]}`).
		assertResponse(200, "novel", "1", "choices.0.message.annotations.0.url_citation.url", "https://example.com/")
	assert.Contains(t, "request", s.model.Calls()[0].Body, `"unheard_of":2`)

	s.sendRequest("POST /v1/responses", `{"model": "chat", "input": "Hi"}`).
		assertResponse(200, "novel", "", "output.0.content.0.annotations.0.url", "https://example.com/")
}
