package llm

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// ContentPart is one item of a message's content.
type ContentPart struct {
	Type         string          `json:"type"`
	Text         json.RawMessage `json:"text"`
	Refusal      json.RawMessage `json:"refusal"`
	CacheControl json.RawMessage `json:"cache_control"`
	ImageURL     json.RawMessage `json:"image_url"`
	File         Fields          `json:"file"`
	Native       json.RawMessage `json:"native"`
}

// MessageToolCall is one item of the tool_calls of an assistant's message. Either Function or Custom is set.
type MessageToolCall struct {
	ID       string          `json:"id"`
	Type     string          `json:"type"`
	Function *FunctionCall   `json:"function,omitzero"`
	Custom   json.RawMessage `json:"custom,omitzero"`
	// ExtraContent holds Gemini's signature, without which Gemini rejects the next request of the conversation.
	ExtraContent json.RawMessage `json:"extra_content,omitzero"`
	Native       json.RawMessage `json:"native,omitzero"`
	// OtherMembers holds the members that no field has.
	OtherMembers jsontext.Value `json:",embed"`
}

// FunctionCall is the name of a function and its arguments, as JSON text.
type FunctionCall struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// NewFunctionCall returns a call to the function name. Arguments that are blank or null become an empty object,
// and an object that was encoded twice is decoded once.
func NewFunctionCall(id, name, arguments string) MessageToolCall {
	arguments = strings.TrimSpace(arguments)
	if strings.HasPrefix(arguments, `"`) && IsJSONObject(gjson.Parse(arguments).Str) {
		arguments = gjson.Parse(arguments).Str
	}
	if arguments == "" || arguments == "null" {
		arguments = "{}"
	}
	return MessageToolCall{ID: id, Type: "function", Function: &FunctionCall{Name: name, Arguments: arguments}}
}

// EncodeToolCalls returns the value of a message's tool_calls.
func EncodeToolCalls(calls []MessageToolCall) json.RawMessage {
	encoded, _ := jsonx.Marshal(calls) // The raw members come from valid JSON.
	return encoded
}

// ParseToolCalls returns the tool_calls of a message. If they are malformed, the error is a *job.Failure that names api.
func ParseToolCalls(message Fields, api API) (calls []MessageToolCall, err error) {
	if message["tool_calls"] != nil && jsonx.Unmarshal(message["tool_calls"], &calls) != nil {
		return nil, NewUnsupportedFailure(api, "tool_calls that are not in OpenAI's form")
	}
	return calls, nil
}

// EncodeCallID returns id as a JSON string if validPattern matches it, and otherwise a digest of id that every API accepts.
func EncodeCallID(id string, validPattern *regexp.Regexp) json.RawMessage {
	if !validPattern.MatchString(id) {
		digest := sha256.Sum256([]byte(id))
		id = fmt.Sprintf("call_%x", digest[:12])
	}
	return jsonx.String(id)
}

// EncodeContent returns parts as the content of a message: null if there are none, and a string for one plain text.
func EncodeContent(parts []Fields) json.RawMessage {
	switch {
	case len(parts) == 0:
		return Null
	case len(parts) == 1 && len(parts[0]) == 2 && IsString(parts[0]["text"]):
		return parts[0]["text"]
	}
	return EncodeObjects(parts)
}

// NewTextPart returns a content part of the chat API with text, which is a JSON string.
func NewTextPart(text json.RawMessage) Fields {
	return Fields{"type": jsonx.String("text"), "text": text}
}

// NewMessage returns a message whose content is a JSON string or a list of parts.
func NewMessage(role string, content json.RawMessage) Fields {
	return Fields{"role": jsonx.String(role), "content": content}
}

// EncodeTextPart returns a text part, which has the same form in both APIs. cacheControl may be nil.
func EncodeTextPart(text, cacheControl json.RawMessage) json.RawMessage {
	return Fields{"type": jsonx.String("text"), "text": text, "cache_control": cacheControl}.Encode()
}

// ParseContent returns the parts of a message's content. A string is one text part, and null has none.
func ParseContent(content json.RawMessage) (parts []ContentPart, ok bool) {
	if IsString(content) {
		return []ContentPart{{Type: "text", Text: content}}, true
	}
	if IsNull(content) {
		return nil, true
	}
	err := jsonx.Unmarshal(content, &parts)
	return parts, err == nil
}

// JoinText returns the text of a reply's content, which is a string or a list of parts.
func JoinText(content gjson.Result) string {
	if !content.IsArray() {
		return content.String()
	}

	var text strings.Builder
	for _, part := range content.Array() {
		if part.Get("type").Str == "text" {
			text.WriteString(part.Get("text").Str)
		}
	}
	return text.String()
}
