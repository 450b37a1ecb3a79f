package openai

import (
	"bytes"
	"encoding/json"
	"maps"
	"regexp"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// geminiPlaceholderSignature stands in for the signature of a call that another model made.
const geminiPlaceholderSignature = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`

var (
	// anyCallIDPattern leaves ids as they are, because some open models put meaning into theirs.
	anyCallIDPattern    = regexp.MustCompile(`.`)
	openAICallIDPattern = regexp.MustCompile(`^.{1,40}$`)
)

// encodeMessages returns the messages of chat without what only another API or provider can read.
func (c *Codec) encodeMessages(chat *llm.Chat) (json.RawMessage, error) {
	encoded := make([]json.RawMessage, len(chat.Messages))
	for i, original := range chat.Messages {
		message := maps.Clone(original)
		native := message.Remove(llm.Native)
		var err error
		switch message.GetString("role") {
		case llm.Native:
			_, err = llm.UnwrapNative(native, llm.APIChat)
		case "assistant":
			err = c.adaptAssistantMessage(chat, message)
		case "tool":
			message["tool_call_id"] = c.encodeCallID(message["tool_call_id"])
		}
		if err == nil {
			message["content"], err = removeNativeMembers(message["content"])
		}
		if err != nil {
			return nil, err
		}
		encoded[i] = message.Encode()
	}
	return llm.EncodeList(encoded...), nil
}

func (c *Codec) encodeCallID(id json.RawMessage) json.RawMessage {
	switch {
	case !llm.IsString(id):
		return id
	case c.isOpenAIService:
		return llm.EncodeCallID(llm.DecodeString(id), openAICallIDPattern)
	}
	return llm.EncodeCallID(llm.DecodeString(id), anyCallIDPattern)
}

// adaptAssistantMessage removes from message the reasoning state of other providers, and adds what this one requires instead.
func (c *Codec) adaptAssistantMessage(chat *llm.Chat, message llm.Fields) error {
	state := llm.GetProviderState(message)
	delete(message, llm.StateMember)
	keepsState := !c.isOpenAIService && (state.API == "" || state.IsFrom(llm.APIChat, c.origin))
	chatState := message.MoveMembers(llm.ChatStateMembers...)
	if keepsState && len(chatState) > 0 && chat.UseFeature(llm.FeatureReasoningState) {
		maps.Copy(message, chatState)
	}
	if message["reasoning_content"] == nil && (c.isDeepSeek || !chat.UseFeature(llm.FeatureOmittedReasoning)) {
		message["reasoning_content"] = jsonx.String("")
	}

	calls, err := llm.ParseToolCalls(message, llm.APIChat)
	if err != nil || len(calls) == 0 {
		return err
	}
	for i := range calls {
		call := &calls[i]
		call.ID = llm.DecodeString(c.encodeCallID(jsonx.String(call.ID)))
		call.Native = nil
		if call.Function != nil {
			call.Type = "function"
			call.Function = llm.NewFunctionCall(call.ID, call.Function.Name, call.Function.Arguments).Function
		}
		if !keepsState {
			call.ExtraContent = nil
		}
	}
	if c.isGemini && calls[0].ExtraContent == nil {
		calls[0].ExtraContent = json.RawMessage(geminiPlaceholderSignature)
	}
	message["tool_calls"] = llm.EncodeToolCalls(calls)
	return nil
}

// removeNativeMembers returns a list of content parts or tools without their native members, and any other value unchanged.
// It fails if an item exists only in another API.
func removeNativeMembers(list json.RawMessage) (json.RawMessage, error) {
	if llm.IsString(list) || !bytes.Contains(list, jsonx.String(llm.Native)) {
		return list, nil
	}
	items, ok := llm.ParseObjects(list)
	if !ok {
		return list, nil
	}

	for _, item := range items {
		native := item.Remove(llm.Native)
		if item.GetString("type") == llm.Native {
			return llm.UnwrapNative(native, llm.APIChat)
		}
	}
	return llm.EncodeObjects(items), nil
}
