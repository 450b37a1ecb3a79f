//go:build interop && linux

package interop

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

const (
	apiKey   = "test-token-0123456789"
	toolName = "get_weather"
)

// citySchema describes both the arguments of the tool and the structured output.
var citySchema = map[string]any{
	"type": "object", "properties": map[string]any{"city": map[string]any{"type": "string"}},
	"required": []string{"city"}, "additionalProperties": false,
}

// question is what a test asks through an SDK.
type question struct {
	workerURL, pipeline, prompt    string
	isStreamed, hasTool, hasSchema bool
	// toolResult, unless empty, is sent in a second turn as the result of the first turn's tool call.
	toolResult string
	// onText, unless nil, receives each streamed part of the text.
	onText func(string)
}

// answer is what an SDK has received, even if it ended with an error.
type answer struct {
	jobID, text string
	// toolCall is the name of the called tool, followed by its arguments.
	toolCall string
}

func (a *answer) addText(q question, text string) {
	a.text += text
	if q.onText != nil && text != "" {
		q.onText(text)
	}
}

func (a *answer) readJobID(request *http.Request, next func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	response, err := next(request)
	if err == nil {
		a.jobID = response.Header.Get("X-Holdfast-Job-Id")
	}
	return response, err
}

var errNoFinalEvent = errors.New("the stream ended without an error and without its final event")

// goClients holds one official Go SDK for each protocol.
var goClients = map[string]func(context.Context, question) (answer, error){
	"chat": askChat, "responses": askResponses, "messages": askMessages,
}

func newOpenAIClient(workerURL string, options ...openaioption.RequestOption) openai.Client {
	return openai.NewClient(append(options, openaioption.WithBaseURL(workerURL+"/v1"), openaioption.WithAPIKey(apiKey))...)
}

func askChat(ctx context.Context, q question) (received answer, err error) {
	sdk := newOpenAIClient(q.workerURL, openaioption.WithMiddleware(received.readJobID))
	params := openai.ChatCompletionNewParams{Model: q.pipeline, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(q.prompt)}}
	if q.hasTool {
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: toolName, Parameters: citySchema}))
	}
	if q.hasSchema {
		params.ResponseFormat.OfJSONSchema = &openai.ResponseFormatJSONSchemaParam{
			JSONSchema: openai.ResponseFormatJSONSchemaJSONSchemaParam{Name: "city", Schema: citySchema},
		}
	}

	for {
		message, err := runChatTurn(ctx, sdk, params, q, &received)
		if err != nil || len(message.ToolCalls) == 0 {
			return received, err
		}
		call := message.ToolCalls[0]
		received.toolCall += call.Function.Name + call.Function.Arguments
		if q.toolResult == "" {
			return received, nil
		}
		params.Messages = append(params.Messages, message.ToParam(), openai.ToolMessage(q.toolResult, call.ID))
	}
}

func runChatTurn(
	ctx context.Context, sdk openai.Client, params openai.ChatCompletionNewParams, q question, received *answer,
) (message openai.ChatCompletionMessage, err error) {
	if !q.isStreamed {
		completion, err := sdk.Chat.Completions.New(ctx, params)
		if err != nil {
			return message, err
		}
		received.text += completion.Choices[0].Message.Content
		return completion.Choices[0].Message, nil
	}

	stream := sdk.Chat.Completions.NewStreaming(ctx, params)
	defer stream.Close()
	var accumulator openai.ChatCompletionAccumulator
	for stream.Next() {
		accumulator.AddChunk(stream.Current())
		received.addText(q, stream.Current().Choices[0].Delta.Content)
	}
	if stream.Err() != nil || len(accumulator.Choices) == 0 || accumulator.Choices[0].FinishReason == "" {
		return message, cmp.Or(stream.Err(), errNoFinalEvent)
	}
	return accumulator.Choices[0].Message, nil
}

func newResponseParams(pipeline, prompt string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: pipeline, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(prompt)}}
}

func askResponses(ctx context.Context, q question) (received answer, err error) {
	sdk := newOpenAIClient(q.workerURL, openaioption.WithMiddleware(received.readJobID))
	params := newResponseParams(q.pipeline, q.prompt)
	if q.hasTool {
		params.Tools = append(params.Tools, responses.ToolParamOfFunction(toolName, citySchema, true))
	}
	if q.hasSchema {
		params.Text.Format = responses.ResponseFormatTextConfigParamOfJSONSchema("city", citySchema)
	}

	for {
		response, err := runResponseTurn(ctx, sdk, params, q, &received)
		if err != nil {
			return received, err
		}
		callIndex := slices.IndexFunc(response.Output, func(item responses.ResponseOutputItemUnion) bool { return item.Type == "function_call" })
		if callIndex < 0 {
			return received, nil
		}
		call := response.Output[callIndex].AsFunctionCall()
		received.toolCall += call.Name + call.Arguments
		if q.toolResult == "" {
			return received, nil
		}
		output := responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(call.CallID)}
		output.Output.OfString = openai.String(q.toolResult)
		params.PreviousResponseID = openai.String(response.ID)
		params.Input = responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{{OfFunctionCallOutput: &output}}}
	}
}

func runResponseTurn(
	ctx context.Context, sdk openai.Client, params responses.ResponseNewParams, q question, received *answer,
) (*responses.Response, error) {
	if !q.isStreamed {
		response, err := sdk.Responses.New(ctx, params)
		if err == nil {
			received.text += response.OutputText()
		}
		return response, err
	}

	stream := sdk.Responses.NewStreaming(ctx, params)
	defer stream.Close()
	for stream.Next() {
		switch event := stream.Current(); event.Type {
		case "response.output_text.delta":
			received.addText(q, event.Delta)
		case "response.completed":
			return &event.Response, nil
		}
	}
	return nil, cmp.Or(stream.Err(), errNoFinalEvent)
}

func askMessages(ctx context.Context, q question) (received answer, err error) {
	sdk := anthropic.NewClient(anthropicoption.WithBaseURL(q.workerURL), anthropicoption.WithAPIKey(apiKey),
		anthropicoption.WithMiddleware(received.readJobID))
	params := anthropic.MessageNewParams{
		Model: q.pipeline, MaxTokens: 1024, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(q.prompt))},
	}
	if q.hasTool {
		params.Tools = append(params.Tools, anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: citySchema["properties"]}, toolName))
	}
	if q.hasSchema {
		params.OutputConfig.Format.Schema = citySchema
	}

	for {
		message, err := runMessageTurn(ctx, sdk, params, q, &received)
		if err != nil || message.StopReason != anthropic.StopReasonToolUse {
			return received, err
		}
		call := message.Content[len(message.Content)-1]
		received.toolCall += call.Name + string(call.Input)
		if q.toolResult == "" {
			return received, nil
		}
		params.Messages = append(params.Messages, message.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(call.ID, q.toolResult, false)))
	}
}

func runMessageTurn(
	ctx context.Context, sdk anthropic.Client, params anthropic.MessageNewParams, q question, received *answer,
) (*anthropic.Message, error) {
	if !q.isStreamed {
		message, err := sdk.Messages.New(ctx, params)
		if err != nil {
			return nil, err
		}
		for _, block := range message.Content {
			received.text += block.Text
		}
		return message, nil
	}

	stream := sdk.Messages.NewStreaming(ctx, params)
	defer stream.Close()
	message := &anthropic.Message{}
	for stream.Next() {
		if err := message.Accumulate(stream.Current()); err != nil {
			return nil, err
		}
		received.addText(q, stream.Current().Delta.Text)
	}
	if stream.Err() != nil || message.StopReason == "" {
		return nil, cmp.Or(stream.Err(), errNoFinalEvent)
	}
	return message, nil
}
