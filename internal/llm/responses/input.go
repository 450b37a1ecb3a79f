package responses

import (
	"encoding/json"
	"maps"
	"regexp"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

var validCallIDPattern = regexp.MustCompile(`^[\w-]{1,64}$`)

// inputBuilder collects chat messages as input items.
type inputBuilder struct {
	chat   *llm.Chat
	origin string
	items  []json.RawMessage
	// isCustomCall holds the ids of the calls to custom tools, whose results are items of another type.
	isCustomCall map[string]bool
}

func (b *inputBuilder) addMessage(message llm.Fields) error {
	for _, name := range []string{"function_call", "audio"} {
		if !llm.IsNull(message[name]) {
			return newUnsupportedFailure("a message with %s", name)
		}
	}

	role := message.GetString("role")
	switch role {
	case llm.Native:
		item, err := llm.UnwrapNative(message[llm.Native], llm.APIResponses)
		b.items = append(b.items, item)
		return err
	case "assistant":
		return b.addAssistantMessage(message)
	case "tool":
		return b.addToolResult(message)
	case "system", "developer", "user":
		return b.addContent(message, "input_text")
	}
	return newUnsupportedFailure("the role %q", role)
}

// addContent adds a message item, unless message has no content. Its text parts get textType.
func (b *inputBuilder) addContent(message llm.Fields, textType string) error {
	content, err := translateContent(message["content"], textType)
	if content != nil {
		item := llm.Fields{"type": jsonx.String("message"), "role": message["role"], "content": content}
		b.items = append(b.items, item.MergeNative(message[llm.Native], llm.APIResponses).Encode())
	}
	return err
}

func (b *inputBuilder) addAssistantMessage(message llm.Fields) error {
	state := llm.GetProviderState(message)
	if state.IsFrom(llm.APIResponses, b.origin) && b.chat.UseFeature(llm.FeatureReasoningState) {
		b.items = append(b.items, state.Items...)
	}
	if string(message["content"]) != `""` {
		if err := b.addContent(message, "output_text"); err != nil {
			return err
		}
	}

	calls, err := llm.ParseToolCalls(message, llm.APIResponses)
	for _, call := range calls {
		item := llm.Fields{"call_id": llm.EncodeCallID(call.ID, validCallIDPattern)}
		if call.Function == nil {
			b.isCustomCall[call.ID] = true
			item["type"] = jsonx.String("custom_tool_call")
			maps.Copy(item, llm.ParseFields(call.Custom))
		} else {
			function := llm.NewFunctionCall(call.ID, call.Function.Name, call.Function.Arguments).Function
			item["type"] = jsonx.String("function_call")
			item["name"] = jsonx.String(function.Name)
			item["arguments"] = jsonx.String(function.Arguments)
		}
		b.items = append(b.items, item.MergeNative(call.Native, llm.APIResponses).Encode())
	}
	return err
}

func (b *inputBuilder) addToolResult(message llm.Fields) error {
	output, err := translateContent(message["content"], "input_text")
	if output == nil {
		output = jsonx.String("")
	}
	callID := message.GetString("tool_call_id")
	item := llm.Fields{"type": jsonx.String("function_call_output"), "call_id": llm.EncodeCallID(callID, validCallIDPattern), "output": output}
	if b.isCustomCall[callID] {
		item["type"] = jsonx.String("custom_tool_call_output")
	}
	b.items = append(b.items, item.Encode())
	return err
}

// translateContent returns a message's content in this API's form, or nil if there is none.
func translateContent(content json.RawMessage, textType string) (json.RawMessage, error) {
	if llm.IsString(content) {
		return content, nil
	}
	parts, ok := llm.ParseContent(content)
	if !ok {
		return nil, newUnsupportedFailure("content that is neither text nor a list of parts")
	}
	if len(parts) == 0 {
		return nil, nil
	}

	translated := make([]json.RawMessage, len(parts))
	for i, part := range parts {
		var err error
		translated[i], err = translatePart(part, textType)
		if err != nil {
			return nil, err
		}
	}
	return llm.EncodeList(translated...), nil
}

func translatePart(part llm.ContentPart, textType string) (json.RawMessage, error) {
	var translated llm.Fields
	switch part.Type {
	case llm.Native:
		return llm.UnwrapNative(part.Native, llm.APIResponses)
	case "text":
		translated = llm.Fields{"type": jsonx.String(textType), "text": part.Text}
	case "refusal":
		translated = llm.Fields{"type": jsonx.String("refusal"), "refusal": part.Refusal}
	case "image_url":
		image := llm.ParseFields(part.ImageURL)
		translated = llm.Fields{"type": jsonx.String("input_image"), "image_url": part.ImageURL, "detail": jsonx.String("auto")}
		if image != nil {
			translated["image_url"] = image.Remove("url")
			maps.Copy(translated, image)
		}
	case "file":
		translated = llm.Fields{"type": jsonx.String("input_file")}
		maps.Copy(translated, part.File)
	default:
		return nil, newUnsupportedFailure("a content part of type %q", part.Type)
	}
	return translated.MergeNative(part.Native, llm.APIResponses).Encode(), nil
}
