package responses

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
)

// sharedParameters have the same name and meaning in the chat API.
var sharedParameters = []string{
	"temperature", "top_p", "parallel_tool_calls", "user", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_retention",
}

func newUnsupportedFailure(format string, args ...any) error {
	return llm.NewUnsupportedFailure(llm.APIResponses, format, args...)
}

// EncodeRequest implements llm.Codec.
func (c *Codec) EncodeRequest(chat *llm.Chat) ([]byte, error) {
	remaining := maps.Clone(chat.Params)
	native, err := llm.RemoveNativeParameters(remaining, llm.APIResponses)
	if err != nil {
		return nil, err
	}
	openai.AdaptParameters(chat, remaining, c.isReasoningModel, c.acceptsSchema)

	body, err := translateParameters(remaining, native)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(remaining)) {
		if err := c.translateOtherParameter(name, remaining[name], body); err != nil {
			return nil, err
		}
	}
	if limit := c.GetTokenLimit(chat); limit > 0 {
		body["max_output_tokens"] = llm.EncodeInteger(limit)
	}

	// Holdfast keeps the conversation, and decides itself whether the client waits.
	body.MoveMembers("background", "previous_response_id", "metadata")
	body["store"] = json.RawMessage("false")
	body["model"] = c.encodedModel
	if err := c.translateMessages(chat, body); err != nil {
		return nil, err
	}
	return body.Encode(), nil
}

// translateParameters returns native with the translations of those parameters in remaining that this API has.
// It removes them from remaining.
func translateParameters(remaining, native llm.Fields) (body llm.Fields, err error) {
	body = remaining.MoveMembers(sharedParameters...)
	maps.Copy(body, native)
	body["max_output_tokens"] = slices.Concat(remaining.Remove(llm.MaxTokens), remaining.Remove(llm.MaxCompletionTokens)) // At most one is set.
	setNestedMember(body, "reasoning", "effort", remaining.Remove("reasoning_effort"))
	setNestedMember(body, "text", "verbosity", remaining.Remove("verbosity"))
	if format := llm.ParseFields(remaining.Remove("response_format")); format != nil {
		setNestedMember(body, "text", "format", flattenMembers(format).Encode())
	}

	body["tool_choice"] = translateToolChoice(remaining.Remove("tool_choice"))
	body["tools"], err = translateTools(remaining.Remove("tools"))
	return body, err
}

// setNestedMember sets the member name of the object body[parentName], unless value is nil.
func setNestedMember(body llm.Fields, parentName, name string, value json.RawMessage) {
	if value == nil {
		return
	}
	parent := llm.Fields{name: value}
	for otherName, other := range llm.ParseFields(body[parentName]) {
		if otherName != name {
			parent[otherName] = other
		}
	}
	body[parentName] = parent.Encode()
}

// translateOtherParameter handles a parameter of the chat API that this API lacks.
func (c *Codec) translateOtherParameter(name string, value json.RawMessage, body llm.Fields) error {
	if llm.IsDefaultValue(name, value) {
		return nil
	}
	switch name {
	case "seed", "frequency_penalty", "presence_penalty", "prediction", "store", "metadata":
		return nil // The answer is as valid without these.
	case "prompt_cache_options", "moderation":
	default:
		if _, isConfigured := c.defaults[name]; !isConfigured || name == "stop" || name == "n" {
			return newUnsupportedFailure("the parameter %q", name)
		}
	}
	body[name] = value
	return nil
}

func translateTools(encoded json.RawMessage) (json.RawMessage, error) {
	tools, ok := llm.ParseObjects(encoded)
	if !ok {
		return nil, newUnsupportedFailure("tools that are not a list of objects")
	}
	if len(tools) == 0 {
		return nil, nil
	}

	translated := make([]json.RawMessage, len(tools))
	for i, tool := range tools {
		native := tool.Remove(llm.Native)
		if tool.GetString("type") == llm.Native {
			var err error
			translated[i], err = llm.UnwrapNative(native, llm.APIResponses)
			if err != nil {
				return nil, err
			}
			continue
		}

		if tool["function"] != nil {
			tool["type"] = jsonx.String("function")
			tool["strict"] = json.RawMessage("false") // This is the default of the chat API, and not of this one.
			tool["parameters"] = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		delete(tool, "cache_control")
		translated[i] = flattenMembers(tool).MergeNative(native, llm.APIResponses).Encode()
	}
	return llm.EncodeList(translated...), nil
}

func translateToolChoice(encoded json.RawMessage) json.RawMessage {
	choice := llm.ParseFields(encoded)
	if choice == nil {
		return encoded
	}
	flattenMembers(choice)
	if allowedTools, _ := llm.ParseObjects(choice["tools"]); allowedTools != nil {
		for _, tool := range allowedTools {
			flattenMembers(tool)
		}
		choice["tools"] = llm.EncodeObjects(allowedTools)
	}
	return choice.Encode()
}

// translateMessages sets the members "instructions" and "input" of body.
func (c *Codec) translateMessages(chat *llm.Chat, body llm.Fields) error {
	messages := chat.Messages
	// The API refuses the format json_object unless the input, and not only the instructions, mentions JSON.
	isJSONObject := gjson.GetBytes(body["text"], "format.type").Str == "json_object"
	if first := messages[0]; first.GetString("role") == "system" && llm.IsString(first["content"]) && len(messages) > 1 && !isJSONObject {
		body["instructions"] = first["content"]
		messages = messages[1:]
	}

	input := inputBuilder{chat: chat, origin: c.origin, isCustomCall: map[string]bool{}}
	for _, message := range messages {
		if err := input.addMessage(message); err != nil {
			return err
		}
	}
	body["input"] = llm.EncodeList(input.items...)
	return nil
}
