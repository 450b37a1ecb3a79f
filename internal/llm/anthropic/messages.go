package anthropic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// conversation collects OpenAI messages as Anthropic's content blocks.
type conversation struct {
	systemBlocks []json.RawMessage
	messages     []mergedMessage
	// pendingCallIDs holds the ids of the tool calls that have no result yet.
	pendingCallIDs map[string]bool
	chat           *llm.Chat
	// lacksThinking means that the assistant's last message has tool calls and no thinking, as that of another model does.
	lacksThinking bool
}

// mergedMessage is the content of consecutive messages with one role. The API requires toolResults to precede blocks.
type mergedMessage struct {
	role                string
	toolResults, blocks []json.RawMessage
}

// translateMessages sets the members "system" and "messages" of body.
func translateMessages(chat *llm.Chat, body llm.Fields) error {
	translated := conversation{chat: chat, pendingCallIDs: map[string]bool{}}
	for _, message := range chat.Messages {
		if err := translated.addMessage(message); err != nil {
			return err
		}
	}
	switch {
	case len(translated.pendingCallIDs) > 0:
		return newUnsupportedFailure("a tool call that has no result")
	case len(translated.messages) == 0:
		return newUnsupportedFailure("a conversation with no user text")
	case translated.messages[len(translated.messages)-1].role == "assistant":
		return newUnsupportedFailure("a conversation that ends with an assistant message")
	}

	// With a thinking budget, the API refuses a tool loop whose turns do not start with thinking.
	if translated.lacksThinking && gjson.GetBytes(body["thinking"], "type").Str == "enabled" {
		delete(body, "thinking")
	}

	encoded := make([]json.RawMessage, len(translated.messages))
	for i, message := range translated.messages {
		content := llm.EncodeList(append(message.toolResults, message.blocks...)...)
		encoded[i] = llm.NewMessage(message.role, content).Encode()
	}
	body["messages"] = llm.EncodeList(encoded...)
	if translated.systemBlocks != nil {
		body["system"] = llm.EncodeList(translated.systemBlocks...)
	}
	return nil
}

// ensureLastMessage returns the last message, after appending an empty one unless the last one has role.
func (c *conversation) ensureLastMessage(role string) *mergedMessage {
	if len(c.messages) == 0 || c.messages[len(c.messages)-1].role != role {
		c.messages = append(c.messages, mergedMessage{role: role})
	}
	return &c.messages[len(c.messages)-1]
}

func (c *conversation) addMessage(message llm.Fields) error {
	for _, name := range []string{"function_call", "audio"} {
		if !llm.IsNull(message[name]) {
			return newUnsupportedFailure("a message with %s", name)
		}
	}

	role := llm.DecodeString(message["role"])
	if role == llm.Native {
		_, err := llm.UnwrapNative(message[llm.Native], llm.APIMessages)
		return cmp.Or(err, newUnsupportedFailure("the role %q", role))
	}
	content := message["content"]
	if llm.IsNull(content) {
		content = message["refusal"]
	}
	blocks, err := translateContent(content, role == "user" || role == "tool")
	if err != nil {
		return err
	}
	if name := llm.DecodeString(message["name"]); name != "" && role != "tool" && blocks != nil {
		blocks = slices.Insert(blocks, 0, llm.EncodeTextPart(jsonx.String(name+":"), nil))
	}

	switch role {
	case "system", "developer":
		c.systemBlocks = append(c.systemBlocks, blocks...)
		return nil
	case "tool":
		return c.addToolResult(message, blocks)
	case "assistant":
		if len(c.pendingCallIDs) > 0 {
			return newUnsupportedFailure("a tool call that has no result")
		}
		toolUseBlocks, err := c.translateToolCalls(message)
		if err != nil {
			return err
		}
		thinkingBlocks := c.getThinkingBlocks(message)
		c.lacksThinking = toolUseBlocks != nil && thinkingBlocks == nil
		blocks = slices.Concat(thinkingBlocks, blocks, toolUseBlocks)
	case "user":
	default:
		return newUnsupportedFailure("the role %q", role)
	}

	if blocks != nil {
		last := c.ensureLastMessage(role)
		last.blocks = append(last.blocks, blocks...)
	}
	return nil
}

// getThinkingBlocks returns the reasoning state of message, if this API can read it.
func (c *conversation) getThinkingBlocks(message llm.Fields) []json.RawMessage {
	state := llm.GetProviderState(message)
	if state.API != llm.APIMessages || !c.chat.UseFeature(llm.FeatureReasoningState) {
		return nil
	}
	return state.Items
}

// translateToolCalls returns a tool_use block for each tool call of message, and adds their ids to c.pendingCallIDs.
func (c *conversation) translateToolCalls(message llm.Fields) (blocks []json.RawMessage, err error) {
	calls, err := llm.ParseToolCalls(message, llm.APIMessages)
	if err != nil {
		return nil, err
	}

	for _, call := range calls {
		if call.Function == nil {
			return nil, newUnsupportedFailure("a tool call of type %q", call.Type)
		}
		function := llm.NewFunctionCall(call.ID, call.Function.Name, call.Function.Arguments).Function
		if !llm.IsJSONObject(function.Arguments) {
			return nil, newUnsupportedFailure("a call to %q whose arguments are not a JSON object", function.Name)
		}
		c.pendingCallIDs[call.ID] = true
		call.Function = function
		blocks = append(blocks, encodeToolUse(call))
	}
	return blocks, nil
}

// encodeToolUse returns the block for a function call whose arguments are a JSON object.
func encodeToolUse(call llm.MessageToolCall) json.RawMessage {
	input, _ := job.CompactJSON([]byte(call.Function.Arguments))
	block := llm.Fields{
		"type":  jsonx.String("tool_use"),
		"id":    llm.EncodeCallID(call.ID, validCallIDPattern),
		"name":  jsonx.String(call.Function.Name),
		"input": input,
	}
	return block.MergeNative(call.Native, llm.APIMessages).Encode()
}

func (c *conversation) addToolResult(message llm.Fields, blocks []json.RawMessage) error {
	callID := message.GetString("tool_call_id")
	if !c.pendingCallIDs[callID] {
		return newUnsupportedFailure("a tool result for %q, which matches no pending tool call", callID)
	}
	delete(c.pendingCallIDs, callID)

	result := llm.Fields{"type": jsonx.String("tool_result"), "tool_use_id": llm.EncodeCallID(callID, validCallIDPattern)}
	if blocks != nil {
		result["content"] = llm.EncodeList(blocks...)
	}
	last := c.ensureLastMessage("user")
	last.toolResults = append(last.toolResults, result.MergeNative(message[llm.Native], llm.APIMessages).Encode())
	return nil
}

var validCallIDPattern = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

// translateContent returns the blocks for a message's content. It drops blank text, which the API rejects.
func translateContent(content json.RawMessage, allowsAttachments bool) (blocks []json.RawMessage, err error) {
	parts, ok := llm.ParseContent(content)
	if !ok {
		return nil, newUnsupportedFailure("content that is neither text nor a list of parts")
	}

	for _, part := range parts {
		if part.Type == "refusal" {
			part.Type = "text"
			part.Text = part.Refusal
		}
		block := llm.Fields{"cache_control": part.CacheControl}
		switch {
		case part.Type == llm.Native:
			_, err = llm.UnwrapNative(part.Native, llm.APIMessages)
		case part.Type == "text" && llm.IsString(part.Text):
			if llm.IsBlank(part.Text) {
				continue
			}
			maps.Copy(block, llm.NewTextPart(part.Text))
		case part.Type == "image_url" && allowsAttachments:
			image := llm.Fields{"url": part.ImageURL}
			if !llm.IsString(part.ImageURL) {
				_ = jsonx.Unmarshal(part.ImageURL, &image) // translateSource reports a missing URL.
			}
			block["type"] = jsonx.String("image")
			block["source"], err = translateSource(image["url"], "image/jpeg", "image/png", "image/gif", "image/webp")
		case part.Type == "file" && allowsAttachments:
			block["type"] = jsonx.String("document")
			block["title"] = part.File["filename"]
			block["source"], err = translateSource(part.File["file_data"], "application/pdf")
		default:
			err = newUnsupportedFailure("a content part of type %q in this message", part.Type)
		}
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block.MergeNative(part.Native, llm.APIMessages).Encode())
	}
	return blocks, nil
}

// translateSource returns the source of an attachment from encodedURL, a JSON string that holds an HTTP URL or
// a base64 data URL of one of mediaTypes. The data is copied without being decoded.
func translateSource(encodedURL json.RawMessage, mediaTypes ...string) (json.RawMessage, error) {
	if !llm.IsString(encodedURL) {
		return nil, newUnsupportedFailure("an attachment that has no URL or data")
	}
	if bytes.HasPrefix(encodedURL, []byte(`"http`)) {
		return llm.Fields{"type": jsonx.String("url"), "url": encodedURL}.Encode(), nil
	}

	// encodedPrefix keeps the opening quote of the JSON string, and data keeps the closing one.
	encodedPrefix, data, _ := bytes.Cut(encodedURL, []byte(","))
	prefix := strings.ToLower(llm.DecodeString(slices.Concat(encodedPrefix[:min(len(encodedPrefix), 200)], []byte(`"`))))
	mediaType, _, _ := strings.Cut(strings.TrimPrefix(prefix, "data:"), ";")
	mediaType = strings.Replace(mediaType, "image/jpg", "image/jpeg", 1)
	if data == nil || !strings.HasSuffix(prefix, ";base64") || !slices.Contains(mediaTypes, mediaType) {
		return nil, newUnsupportedFailure("an attachment that is not an HTTP URL or base64 %s", strings.Join(mediaTypes, ", "))
	}
	return llm.Fields{
		"type":       jsonx.String("base64"),
		"media_type": jsonx.String(mediaType),
		"data":       slices.Concat([]byte(`"`), data),
	}.Encode(), nil
}
