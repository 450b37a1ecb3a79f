package fake

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// contentBlock is one part of a message, in the OpenAI or the Anthropic API.
type contentBlock struct {
	Type      string          `json:"type"`
	Text      *string         `json:"text,omitzero"`
	ID        string          `json:"id,omitzero"`
	Name      string          `json:"name,omitzero"`
	Input     json.RawMessage `json:"input,omitzero"`
	ToolUseID string          `json:"tool_use_id,omitzero"`
	Content   content         `json:"content,omitzero"`
	Thinking  string          `json:"thinking,omitzero"`
	Signature string          `json:"signature,omitzero"`
}

// signaturePrefix begins the reasoning state of a fake, which refuses any other.
const signaturePrefix = "signed:"

// content is a list of blocks. Both APIs also accept a string, which stands for one text block.
type content []contentBlock

// UnmarshalJSON implements json.Unmarshaler.
func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		return jsonx.Unmarshal(data, (*[]contentBlock)(c))
	}
	text := new("")
	*c = content{{Type: "text", Text: text}}
	return jsonx.Unmarshal(data, text)
}

func (c content) joinText() string {
	var texts []string
	for _, block := range c {
		if block.Text != nil {
			texts = append(texts, *block.Text)
		}
	}
	return strings.Join(texts, "\n")
}

type chatMessage struct {
	Role       string           `json:"role"`
	Content    content          `json:"content"`
	ToolCalls  []openAIToolCall `json:"tool_calls"`
	ToolCallID string           `json:"tool_call_id"`
}

// chatRequest holds the members that the fakes read from a request in either API.
type chatRequest struct {
	Model     string        `json:"model"`
	Messages  []chatMessage `json:"messages"`
	System    content       `json:"system"`
	MaxTokens int           `json:"max_tokens"`
	Stream    bool          `json:"stream"`
}

// parseChatRequest decodes a POST to a path that ends in endpoint, and sets the model and the texts of call.
// rejection is the error reply for an invalid request, and otherwise nil.
func parseChatRequest(call *Call, endpoint string) (request chatRequest, rejection *Reply) {
	path, _, _ := strings.Cut(call.URI, "?")
	if call.Method != http.MethodPost || !strings.HasSuffix(path, endpoint) {
		return request, &Reply{Status: http.StatusNotFound, Code: "not_found_error", Text: "there is no " + call.Method + " " + path}
	}
	if err := jsonx.Unmarshal([]byte(call.Body), &request); err != nil {
		return request, newBadRequest("the body cannot be read: %v", err)
	}

	call.Model = request.Model
	call.IsStreamed = request.Stream
	for _, message := range request.Messages {
		call.addMessage(message)
	}
	if request.Model == "" {
		return request, newBadRequest("model is required")
	}
	return request, nil
}

// addMessage updates the texts of c with the next message of its request.
func (c *Call) addMessage(message chatMessage) {
	text := message.Content.joinText()
	switch message.Role {
	case "user":
		c.UserText = cmp.Or(text, c.UserText)
	case "assistant":
		c.AssistantText = cmp.Or(text, c.AssistantText)
	case "tool":
		c.ToolResult = text
	}
	for _, block := range message.Content {
		if block.Type == "tool_result" {
			c.ToolResult = block.Content.joinText()
		}
	}
}

func newBadRequest(format string, args ...any) *Reply {
	return &Reply{Status: http.StatusBadRequest, Text: fmt.Sprintf(format, args...)}
}

func (r Reply) isError() bool { return r.Status >= http.StatusBadRequest }

func (r Reply) getErrorMessage() string {
	return cmp.Or(r.Text, http.StatusText(r.Status), "the call failed")
}

// getUsage returns r.Usage or, if that is zero, an estimate from the lengths of call and r.
func (r Reply) getUsage(call Call) job.Usage {
	if r.Usage != (job.Usage{}) {
		return r.Usage
	}
	outputBytes := len(r.Text) + len(r.Refusal)
	for _, toolCall := range r.ToolCalls {
		outputBytes += len(toolCall.Name) + len(toolCall.Arguments)
	}
	return job.Usage{InputTokens: estimateTokens(len(call.Body)), OutputTokens: estimateTokens(outputBytes)}
}

func estimateTokens(byteCount int) int64 { return int64(byteCount+3) / 4 }

// getToolCalls returns r.ToolCalls with their defaults applied. A generated id begins with idPrefix.
func (r Reply) getToolCalls(call Call, idPrefix string) []ToolCall {
	toolCalls := make([]ToolCall, len(r.ToolCalls))
	for i, toolCall := range r.ToolCalls {
		toolCalls[i] = ToolCall{
			ID:        cmp.Or(toolCall.ID, fmt.Sprintf("%s_%d_%d", idPrefix, call.N, i)),
			Name:      toolCall.Name,
			Arguments: cmp.Or(toolCall.Arguments, "{}"),
		}
	}
	return toolCalls
}

// encodeJSON panics if value cannot be encoded, which means that a scripted reply is invalid for the API.
func encodeJSON[T any](value T) string {
	body, err := jsonx.Marshal(value)
	if err != nil {
		panic(fmt.Errorf("fake provider: %w", err))
	}
	return string(body)
}
