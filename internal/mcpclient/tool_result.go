package mcpclient

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// decodeToolResult returns the step's output: the result's structured content, or else its text, or else its content list.
// It does not use the SDK's result type, which would round large integers and reorder members.
func decodeToolResult(encoded json.RawMessage) (json.RawMessage, *requestFailure) {
	var result struct {
		Type              string          `json:"resultType"`
		IsError           bool            `json:"isError"`
		StructuredContent json.RawMessage `json:"structuredContent"`
		Content           json.RawMessage `json:"content"`
	}
	if jsonx.Unmarshal(encoded, &result) != nil {
		return nil, newOutageFailure("the reply is not a tool's result")
	}

	text, isOnlyText := joinTextItems(result.Content)
	var output []byte
	switch {
	case result.IsError:
		if text == "" {
			text = string(result.StructuredContent)
		}
		return nil, newFallbackFailure(strings.TrimSuffix("the tool failed: "+text, ": "))
	case result.Type == "input_required":
		return nil, newFallbackFailure("the tool asks for more input, which a job cannot give")
	case result.Type != "" && result.Type != "complete":
		return nil, newFallbackFailure(fmt.Sprintf("the tool's result has the unknown type %q", result.Type))
	case hasValue(result.StructuredContent):
		output = result.StructuredContent
	case !hasValue(result.Content):
		output = []byte("[]")
	case !isOnlyText:
		output = result.Content
	default:
		if value, err := job.CompactOutput([]byte(text)); err == nil && (value[0] == '{' || value[0] == '[') {
			return value, nil
		}
		output = jsonx.String(text)
	}

	compacted, err := job.CompactOutput(output)
	if err != nil {
		return nil, newFallbackFailure("the tool's result is " + err.Error())
	}
	return compacted, nil
}

// hasValue reports whether a member is present and not null.
func hasValue(member json.RawMessage) bool { return len(member) > 0 && string(member) != "null" }

// joinTextItems joins the text items of content. isOnlyText means that it has at least one, and no item of another type.
func joinTextItems(content json.RawMessage) (text string, isOnlyText bool) {
	var items []struct {
		Type string `json:"type"`
		Text string `json:"text"`
	}
	if jsonx.Unmarshal(content, &items) != nil {
		return "", false
	}

	var texts []string
	for _, item := range items {
		if item.Type == "text" {
			texts = append(texts, item.Text)
		}
	}
	return strings.Join(texts, "\n"), len(texts) > 0 && len(texts) == len(items)
}
