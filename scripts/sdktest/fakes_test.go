// Package sdktest checks the fake providers, and the requests that Holdfast sends, against the official provider SDKs.
package sdktest

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// fakeCase is a scripted reply, and a summary of what each SDK is expected to decode from it.
// The four numbers in a summary are the input, cache-read, cache-write and output tokens.
type fakeCase struct {
	reply                             fake.Reply
	expectedOpenAI, expectedAnthropic string
}

func listFakeCases() []fakeCase {
	usage := job.Usage{InputTokens: 100, OutputTokens: 7, CachedTokens: 60, CacheWriteTokens: 10}
	tools := []fake.ToolCall{{Name: "weather", Arguments: `{"city":"Oslo"}`}}
	return []fakeCase{
		{
			reply:             fake.Reply{Text: `"Paris" <é>`, Usage: usage},
			expectedOpenAI:    `stop: "Paris" <é> 100/60/10/7`,
			expectedAnthropic: `end_turn: "Paris" <é> 30/60/10/7`,
		},
		{
			reply:             fake.Reply{Text: "Par", CutOff: true, Usage: usage},
			expectedOpenAI:    "length: Par 100/60/10/7",
			expectedAnthropic: "max_tokens: Par 30/60/10/7",
		},
		{
			reply:             fake.Reply{Refusal: "No.", Usage: usage},
			expectedOpenAI:    "stop: refused No. 100/60/10/7",
			expectedAnthropic: "refusal: No. 30/60/10/7",
		},
		{
			reply:             fake.Reply{ToolCalls: tools, Usage: usage},
			expectedOpenAI:    `tool_calls: weather{"city":"Oslo"} 100/60/10/7`,
			expectedAnthropic: `tool_use: weather{"city":"Oslo"} 30/60/10/7`,
		},
		{
			reply:             fake.Reply{Status: 401},
			expectedOpenAI:    "401 invalid_request_error invalid_api_key",
			expectedAnthropic: "401 authentication_error",
		},
		{reply: fake.Reply{Status: 429}, expectedOpenAI: "429 requests rate_limit_exceeded", expectedAnthropic: "429 rate_limit_error"},
		{
			reply:             fake.Reply{Status: 429, Code: "insufficient_quota"},
			expectedOpenAI:    "429 insufficient_quota insufficient_quota",
			expectedAnthropic: "429 insufficient_quota",
		},
		{reply: fake.Reply{Status: 529}, expectedOpenAI: "529 server_error ", expectedAnthropic: "529 overloaded_error"},
		{
			reply:             fake.Reply{Status: 400, Body: `{"error":{"type":"raw","code":"as_is"}}`},
			expectedOpenAI:    "400 raw as_is",
			expectedAnthropic: "400 raw",
		},
	}
}

func TestFakeOpenAI_IsReadableByOfficialSDK(t *testing.T) {
	t.Parallel()
	server := fake.OpenAI(nil)
	defer server.Close()
	chat := openai.NewChatCompletionService(openaioption.WithBaseURL(server.URL), openaioption.WithAPIKey("test"),
		openaioption.WithMaxRetries(0))
	for _, test := range listFakeCases() {
		server.Respond(fake.Script(test.reply, fake.Reply{}))
		params := openai.ChatCompletionNewParams{
			Model: "m", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Capital?")},
		}
		completion, err := chat.New(t.Context(), params)
		if apiError, ok := errors.AsType[*openai.Error](err); ok {
			assert.Equal(t, "error", fmt.Sprintf("%d %s %s", apiError.StatusCode, apiError.Type, apiError.Code), test.expectedOpenAI)
			continue
		}
		assert.NoError(t, err)

		message := completion.Choices[0].Message
		text := message.Content
		if message.Refusal != "" {
			text += "refused " + message.Refusal
		}
		params.Messages = append(params.Messages, message.ToParam())
		for _, call := range message.ToolCalls {
			text += call.Function.Name + call.Function.Arguments
			params.Messages = append(params.Messages, openai.ToolMessage("rain", call.ID))
		}

		usage := completion.Usage
		actual := fmt.Sprintf("%s: %s %d/%d/%d/%d", completion.Choices[0].FinishReason, text,
			usage.PromptTokens, usage.PromptTokensDetails.CachedTokens, usage.PromptTokensDetails.CacheWriteTokens, usage.CompletionTokens)
		assert.Equal(t, "summary", actual, test.expectedOpenAI)
		assert.Equal(t, "model", completion.Model, "m")
		unknownCount := len(completion.JSON.ExtraFields) + len(message.JSON.ExtraFields) + len(usage.JSON.ExtraFields)
		assert.Equal(t, "unknown members in "+completion.RawJSON(), unknownCount, 0)

		if len(message.ToolCalls) > 0 { // The fake must accept the tool's result.
			_, err := chat.New(t.Context(), params)
			assert.NoError(t, err)
		}
	}
	assertRecordedCalls(t, server)
}

func TestFakeAnthropic_IsReadableByOfficialSDK(t *testing.T) {
	t.Parallel()
	server := fake.Anthropic(nil)
	defer server.Close()
	client := anthropic.NewClient(anthropicoption.WithoutEnvironmentDefaults(),
		anthropicoption.WithBaseURL(strings.TrimSuffix(server.URL, "/v1")), anthropicoption.WithAPIKey("test"),
		anthropicoption.WithMaxRetries(0))
	for _, test := range listFakeCases() {
		server.Respond(fake.Script(test.reply, fake.Reply{}))
		params := anthropic.MessageNewParams{
			Model: "m", MaxTokens: 50, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Capital?"))},
		}
		message, err := client.Messages.New(t.Context(), params)
		if apiError, ok := errors.AsType[*anthropic.Error](err); ok {
			assert.Equal(t, "error", fmt.Sprintf("%d %s", apiError.StatusCode, apiError.Type()), test.expectedAnthropic)
			continue
		}
		assert.NoError(t, err)

		block := message.Content[0]
		usage := message.Usage
		actual := fmt.Sprintf("%s: %s %d/%d/%d/%d", message.StopReason, block.Text+block.Name+string(block.Input),
			usage.InputTokens, usage.CacheReadInputTokens, usage.CacheCreationInputTokens, usage.OutputTokens)
		assert.Equal(t, "summary", actual, test.expectedAnthropic)
		assert.Equal(t, "model", message.Model, "m")
		assert.Equal(t, "unknown members in "+message.RawJSON(), len(message.JSON.ExtraFields)+len(usage.JSON.ExtraFields), 0)

		if block.Type == "tool_use" { // The fake must accept the tool's result.
			toolResult := anthropic.NewUserMessage(anthropic.NewToolResultBlock(block.ID, "rain", false))
			params.Messages = append(params.Messages, message.ToParam(), toolResult)
			_, err := client.Messages.New(t.Context(), params)
			assert.NoError(t, err)
		}
	}
	assertRecordedCalls(t, server)
}

// assertRecordedCalls checks that server recorded one valid call for each fakeCase, and one for the tool's result.
func assertRecordedCalls(t *testing.T, server *fake.Server) {
	t.Helper()
	assert.Equal(t, "call count", server.Count(), len(listFakeCases())+1)
	for _, call := range server.Calls() {
		assert.Equal(t, "method", call.Method, http.MethodPost)
		assert.Equal(t, "model", call.Model, "m")
		assert.Equal(t, "user text", call.UserText, "Capital?")
		assert.Equal(t, "validation error", call.Invalid, "")
	}
}
