package fake

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// OpenAI starts a provider of OpenAI's chat completions API. Like the real one, it answers 400 to a request with no
// model or messages, an unknown role, or tool calls and results that do not match. It accepts any key, or none.
func OpenAI(respond Responder) *Server { return startServer(openAIProtocol{}, "/v1", respond) }

type openAIProtocol struct{}

var (
	openAIRoles = []string{"system", "developer", "user", "assistant", "tool", "function"}
	// openAIErrorCodes holds the default error code of an HTTP status.
	openAIErrorCodes = map[int]string{401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}
)

func (openAIProtocol) parseRequest(call *Call) *Reply {
	request, rejection := parseChatRequest(call, "/chat/completions")
	switch {
	case rejection != nil:
		return rejection
	case len(request.Messages) == 0:
		return &Reply{Status: http.StatusBadRequest, Code: "empty_array", Text: "messages: at least one is required"}
	case request.System != nil:
		return newBadRequest("system: unknown parameter")
	}
	return validateOpenAIMessages(request.Messages)
}

// validateOpenAIMessages returns the error reply for the first invalid message, or nil.
func validateOpenAIMessages(messages []chatMessage) *Reply {
	var pendingCalls []openAIToolCall // These have no result yet.
	for i, message := range messages {
		callIndex := slices.IndexFunc(pendingCalls, func(toolCall openAIToolCall) bool { return toolCall.ID == message.ToolCallID })
		switch {
		case !slices.Contains(openAIRoles, message.Role):
			return newBadRequest("messages[%d]: unknown role %q", i, message.Role)
		case message.Content == nil && len(message.ToolCalls) == 0:
			return newBadRequest("messages[%d]: content is required", i)
		case message.Role == "tool" && callIndex < 0:
			return newBadRequest("messages[%d]: tool_call_id %q answers no tool call", i, message.ToolCallID)
		case message.Role == "tool":
			pendingCalls = slices.Delete(pendingCalls, callIndex, callIndex+1)
		case len(pendingCalls) > 0:
			return newBadRequest("messages[%d]: tool call %q has no result", i, pendingCalls[0].ID)
		default:
			pendingCalls = message.ToolCalls
		}
	}
	if len(pendingCalls) > 0 {
		return newBadRequest("messages: tool call %q has no result", pendingCalls[0].ID)
	}
	return nil
}

type openAIToolCall struct {
	ID       string         `json:"id"`
	Type     string         `json:"type"`
	Function openAIFunction `json:"function"`
}

type openAIFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type openAIChoice struct {
	Index   int `json:"index"`
	Message struct {
		Role      string           `json:"role"`
		Content   *string          `json:"content"`
		Refusal   *string          `json:"refusal"`
		ToolCalls []openAIToolCall `json:"tool_calls,omitzero"`
		Reasoning string           `json:"reasoning_content,omitzero"`
	} `json:"message"`
	Logprobs     *struct{} `json:"logprobs"`
	FinishReason string    `json:"finish_reason"`
}

type openAICompletion struct {
	ID      string         `json:"id"`
	Object  string         `json:"object"`
	Created int64          `json:"created"`
	Model   string         `json:"model"`
	Choices []openAIChoice `json:"choices"`
	Usage   struct {
		Prompt     int64 `json:"prompt_tokens"`
		Completion int64 `json:"completion_tokens"`
		Total      int64 `json:"total_tokens"`
		Details    struct {
			Cached     int64 `json:"cached_tokens"`
			CacheWrite int64 `json:"cache_write_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
}

func (openAIProtocol) encodeReply(call Call, reply Reply) string {
	if reply.isError() {
		return encodeOpenAIError(reply)
	}
	return encodeJSON(newOpenAICompletion(call, reply))
}

func (openAIProtocol) encodeEvents(call Call, reply Reply) (events eventList, errorEvent event) {
	completion := newOpenAICompletion(call, reply)
	choice := completion.Choices[0]
	envelope := fmt.Sprintf(`{"id":%q,"object":"chat.completion.chunk","created":%d,"model":%s`, completion.ID, completion.Created, jsonx.String(call.Model))
	prefix := envelope + `,"choices":[{"index":0,"finish_reason":null,"delta":{`
	const suffix = "}}]}"

	events.addEvent("", `%s"role":"assistant"%s`, prefix, suffix)
	if reply.Reasoning != "" {
		events.addEvent("", `%s"reasoning_content":%s%s`, prefix, jsonx.String(reply.Reasoning), suffix)
	}
	if reply.Refusal != "" {
		events.addDeltas("", prefix+`"refusal":`, reply.Refusal, suffix)
	} else {
		events.addDeltas("", prefix+`"content":`, reply.Text, suffix)
	}
	for i, toolCall := range choice.Message.ToolCalls {
		callPrefix := fmt.Sprintf(`%s"tool_calls":[{"index":%d,`, prefix, i)
		events.addEvent("", `%s"id":%s,"type":"function","function":{"name":%s,"arguments":""}}]%s`,
			callPrefix, jsonx.String(toolCall.ID), jsonx.String(toolCall.Function.Name), suffix)
		events.addDeltas("", callPrefix+`"function":{"arguments":`, toolCall.Function.Arguments, "}}]"+suffix)
	}
	events.addEvent("", `%s,"choices":[{"index":0,"delta":{},"finish_reason":%q}]}`, envelope, choice.FinishReason)
	if gjson.Get(call.Body, "stream_options.include_usage").Bool() {
		events.addEvent("", `%s,"choices":[],"usage":%s}`, envelope, encodeJSON(completion.Usage))
	}
	events.addEvent("", "[DONE]")
	return events, event{data: encodeOpenAIError(Reply{Status: http.StatusInternalServerError, Text: "the model is overloaded"})}
}

func newOpenAICompletion(call Call, reply Reply) openAICompletion {
	completion := openAICompletion{
		ID:      fmt.Sprintf("chatcmpl-%d", call.N),
		Object:  "chat.completion",
		Created: call.At.Unix(),
		Model:   call.Model,
		Choices: []openAIChoice{newOpenAIChoice(call, reply)},
	}

	usage := reply.getUsage(call)
	completion.Usage.Prompt = usage.InputTokens
	completion.Usage.Completion = usage.OutputTokens
	completion.Usage.Total = usage.InputTokens + usage.OutputTokens
	completion.Usage.Details.Cached = usage.CachedTokens
	completion.Usage.Details.CacheWrite = usage.CacheWriteTokens
	return completion
}

func newOpenAIChoice(call Call, reply Reply) openAIChoice {
	choice := openAIChoice{FinishReason: "stop"}
	message := &choice.Message
	message.Role = "assistant"
	message.Reasoning = reply.Reasoning
	for _, toolCall := range reply.getToolCalls(call, "call") {
		function := openAIFunction{Name: toolCall.Name, Arguments: toolCall.Arguments}
		message.ToolCalls = append(message.ToolCalls, openAIToolCall{ID: toolCall.ID, Type: "function", Function: function})
		choice.FinishReason = "tool_calls"
	}

	if reply.Refusal != "" {
		message.Refusal = &reply.Refusal
	} else if reply.Text != "" || message.ToolCalls == nil {
		message.Content = &reply.Text
	}
	if reply.CutOff {
		choice.FinishReason = "length"
	}
	return choice
}

func encodeOpenAIError(reply Reply) string {
	var body struct {
		Error struct {
			Message string  `json:"message"`
			Type    string  `json:"type"`
			Param   *string `json:"param"`
			Code    *string `json:"code"`
		} `json:"error"`
	}
	body.Error.Message = reply.getErrorMessage()
	code := cmp.Or(reply.Code, openAIErrorCodes[reply.Status])
	if code != "" {
		body.Error.Code = &code
	}

	switch {
	case reply.Code == "insufficient_quota":
		body.Error.Type = reply.Code
	case reply.Status == http.StatusTooManyRequests:
		body.Error.Type = "requests"
	case reply.Status >= http.StatusInternalServerError:
		body.Error.Type = "server_error"
	default:
		body.Error.Type = "invalid_request_error"
	}
	return encodeJSON(body)
}
