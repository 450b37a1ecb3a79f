package fake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Anthropic starts a provider of Anthropic's messages API. Like the real one, it answers 400 to a request with no
// anthropic-version header or max_tokens, a sampling or OpenAI parameter, blank text, a tool_use with no result
// in the next turn, or a final assistant turn. It accepts any key, or none.
func Anthropic(respond Responder) *Server { return startServer(anthropicProtocol{}, "/v1", respond) }

type anthropicProtocol struct{}

var (
	toolUseIDPattern = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

	anthropicRejectedParameters = []string{
		"temperature", "top_p", "top_k", "n", "seed", "stop", "user", "response_format", "max_completion_tokens",
		"frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "parallel_tool_calls", "reasoning_effort",
	}

	// anthropicErrorTypes holds the default error type of an HTTP status.
	anthropicErrorTypes = map[int]string{
		401: "authentication_error", 402: "billing_error", 403: "permission_error", 404: "not_found_error", 409: "conflict_error",
		413: "request_too_large", 429: "rate_limit_error", 504: "timeout_error", 529: "overloaded_error",
	}
)

func (anthropicProtocol) parseRequest(call *Call) *Reply {
	request, rejection := parseChatRequest(call, "/v1/messages")
	switch {
	case rejection != nil:
		return rejection
	case call.Header.Get("Anthropic-Version") == "":
		return newBadRequest("anthropic-version: the header is required")
	case call.Header.Get("X-Api-Key") != "" && call.Header.Get("Authorization") != "":
		return &Reply{Status: http.StatusUnauthorized, Text: "send x-api-key or authorization, not both"}
	case request.MaxTokens < 1:
		return newBadRequest("max_tokens is required")
	case len(request.Messages) == 0:
		return newBadRequest("messages: at least one is required")
	case request.Messages[len(request.Messages)-1].Role != "user":
		return newBadRequest("messages: the conversation must end with a user turn")
	case hasBlankText(request.System):
		return newBadRequest("system: text must not be blank")
	}

	var members map[string]json.RawMessage
	_ = jsonx.Unmarshal([]byte(call.Body), &members) // parseChatRequest has shown that the body is valid.
	for _, name := range anthropicRejectedParameters {
		if members[name] != nil {
			return newBadRequest("%s: extra inputs are not permitted", name)
		}
	}
	return validateAnthropicMessages(request.Messages)
}

func hasBlankText(blocks content) bool {
	return slices.ContainsFunc(blocks, func(block contentBlock) bool {
		return block.Type == "text" && (block.Text == nil || strings.TrimSpace(*block.Text) == "")
	})
}

// validateAnthropicMessages returns the error reply for the first invalid message, or nil.
// As in the real API, consecutive messages of one role are one turn.
func validateAnthropicMessages(messages []chatMessage) *Reply {
	var pendingIDs []string // These tool_use blocks have no tool_result yet.
	for i, message := range messages {
		switch {
		case message.Role != "user" && message.Role != "assistant":
			return newBadRequest("messages.%d: unexpected role %q", i, message.Role)
		case len(message.Content) == 0 || hasBlankText(message.Content):
			return newBadRequest("messages.%d: text must not be blank", i)
		}

		for _, block := range message.Content {
			idIndex := slices.Index(pendingIDs, block.ToolUseID)
			switch {
			case block.Type == "thinking" && block.Signature != signaturePrefix+block.Thinking:
				return newBadRequest("messages.%d: invalid signature in a thinking block", i)
			case block.Type == "image_url", block.Type == "redacted_thinking":
				return newBadRequest("messages.%d: unknown block type %q", i, block.Type)
			case block.Type == "tool_use" && (!toolUseIDPattern.MatchString(block.ID) || !strings.HasPrefix(string(block.Input), "{")):
				return newBadRequest("messages.%d: a tool_use needs an id that matches %s, and an object as input", i, toolUseIDPattern)
			case block.Type == "tool_use":
				pendingIDs = append(pendingIDs, block.ID)
			case block.Type == "tool_result" && idIndex < 0:
				return newBadRequest("messages.%d: tool_result %q answers no tool_use", i, block.ToolUseID)
			case block.Type == "tool_result":
				pendingIDs = slices.Delete(pendingIDs, idIndex, idIndex+1)
			}
		}

		endsTurn := i+1 == len(messages) || messages[i+1].Role != message.Role
		if endsTurn && message.Role == "user" && len(pendingIDs) > 0 {
			return newBadRequest("messages.%d: tool_use %q has no tool_result", i, pendingIDs[0])
		}
	}
	return nil
}

type anthropicMessage struct {
	ID           string         `json:"id"`
	Type         string         `json:"type"`
	Role         string         `json:"role"`
	Model        string         `json:"model"`
	Content      []contentBlock `json:"content"`
	StopReason   string         `json:"stop_reason,omitzero"`
	StopSequence *string        `json:"stop_sequence"`
	Usage        struct {
		Input      int64 `json:"input_tokens"`
		Output     int64 `json:"output_tokens"`
		CacheRead  int64 `json:"cache_read_input_tokens"`
		CacheWrite int64 `json:"cache_creation_input_tokens"`
	} `json:"usage"`
}

func (anthropicProtocol) encodeReply(call Call, reply Reply) string {
	if reply.isError() {
		return encodeAnthropicError(call, reply)
	}
	return encodeJSON(newAnthropicMessage(call, reply))
}

func (anthropicProtocol) encodeEvents(call Call, reply Reply) (events eventList, errorEvent event) {
	message := newAnthropicMessage(call, reply)
	start := message
	start.Content = nil
	start.StopReason = ""
	start.Usage.Output = 0
	events.addEvent("message_start", `"message":%s`, encodeJSON(start))
	events.addEvent("ping", "")

	for i, block := range message.Content {
		deltaPrefix := fmt.Sprintf(`"index":%d,"delta":{"type":`, i)
		switch block.Type {
		case "thinking":
			events.addEvent("content_block_start", `"index":%d,"content_block":{"type":"thinking","thinking":"","signature":""}`, i)
			events.addEvent("content_block_delta", `%s"thinking_delta","thinking":%s}`, deltaPrefix, jsonx.String(block.Thinking))
			events.addEvent("content_block_delta", `%s"signature_delta","signature":%s}`, deltaPrefix, jsonx.String(block.Signature))
		case "text":
			events.addEvent("content_block_start", `"index":%d,"content_block":{"type":"text","text":""}`, i)
			events.addDeltas("content_block_delta", deltaPrefix+`"text_delta","text":`, *block.Text, "}")
		default:
			arguments := string(block.Input)
			block.Input = json.RawMessage("{}")
			events.addEvent("content_block_start", `"index":%d,"content_block":%s`, i, encodeJSON(block))
			events.addDeltas("content_block_delta", deltaPrefix+`"input_json_delta","partial_json":`, arguments, "}")
		}
		events.addEvent("content_block_stop", `"index":%d`, i)
	}
	events.addEvent("message_delta", `"delta":{"stop_reason":%q,"stop_sequence":null},"usage":{"output_tokens":%d}`, message.StopReason, message.Usage.Output)
	events.addEvent("message_stop", "")

	for i, next := range events {
		events[i].data = strings.TrimSuffix(fmt.Sprintf(`{"type":%q,%s`, next.name, next.data), ",") + "}"
	}
	return events, event{name: "error", data: encodeAnthropicError(call, Reply{Code: "overloaded_error", Text: "the model is overloaded"})}
}

func newAnthropicMessage(call Call, reply Reply) anthropicMessage {
	message := anthropicMessage{
		ID: fmt.Sprintf("msg_%d", call.N), Type: "message", Role: "assistant", Model: call.Model, StopReason: "end_turn",
	}
	if reply.Reasoning != "" {
		message.Content = []contentBlock{{Type: "thinking", Thinking: reply.Reasoning, Signature: signaturePrefix + reply.Reasoning}}
	}
	text := cmp.Or(reply.Refusal, reply.Text)
	if text != "" {
		message.Content = append(message.Content, contentBlock{Type: "text", Text: &text})
	}
	for _, toolCall := range reply.getToolCalls(call, "toolu") {
		block := contentBlock{Type: "tool_use", ID: toolCall.ID, Name: toolCall.Name, Input: json.RawMessage(toolCall.Arguments)}
		message.Content = append(message.Content, block)
		message.StopReason = "tool_use"
	}
	switch {
	case reply.Refusal != "":
		message.StopReason = "refusal"
	case reply.CutOff:
		message.StopReason = "max_tokens"
	}

	// Anthropic's input_tokens excludes the tokens that are read from or written to the cache.
	usage := reply.getUsage(call)
	message.Usage.Input = max(usage.InputTokens-usage.CachedTokens-usage.CacheWriteTokens, 0)
	message.Usage.Output = usage.OutputTokens
	message.Usage.CacheRead = usage.CachedTokens
	message.Usage.CacheWrite = usage.CacheWriteTokens
	return message
}

func encodeAnthropicError(call Call, reply Reply) string {
	genericType := "invalid_request_error"
	if reply.Status >= http.StatusInternalServerError {
		genericType = "api_error"
	}

	var body struct {
		Type  string `json:"type"`
		Error struct {
			Type    string `json:"type"`
			Message string `json:"message"`
		} `json:"error"`
		RequestID string `json:"request_id"`
	}
	body.Type = "error"
	body.Error.Type = cmp.Or(reply.Code, anthropicErrorTypes[reply.Status], genericType)
	body.Error.Message = reply.getErrorMessage()
	body.RequestID = fmt.Sprintf("req_%d", call.N)
	return encodeJSON(body)
}
