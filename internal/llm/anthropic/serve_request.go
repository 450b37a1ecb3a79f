package anthropic

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// betaParameter is the native parameter that holds the client's anthropic-beta header.
const betaParameter = "anthropic_beta"

// DecodeRequest returns a client's request, which has neither model nor stream, in the chat form. It modifies request.
// betaHeader is the value of the client's anthropic-beta header, which may be empty.
func DecodeRequest(request llm.Fields, betaHeader string) (llm.Fields, error) {
	request.RemoveNulls()
	chat := request.MoveMembers(llm.MaxTokens, "temperature", "top_p")
	chat["stop"] = request.Remove("stop_sequences")
	if userID := gjson.GetBytes(request["metadata"], "user_id"); userID.Type == gjson.String {
		chat["user"] = json.RawMessage(userID.Raw)
	}
	if schema := gjson.GetBytes(request["output_config"], "format.schema"); schema.IsObject() {
		format := llm.Fields{"name": jsonx.String("answer"), "schema": json.RawMessage(schema.Raw)}
		chat["response_format"] = llm.Fields{"type": jsonx.String("json_schema"), "json_schema": format.Encode()}.Encode()
	}
	if err := decodeTools(request, chat); err != nil {
		return nil, err
	}

	messages, err := decodeMessages(request.Remove("system"), request.Remove("messages"))
	if err != nil {
		return nil, err
	}
	chat["messages"] = llm.EncodeObjects(messages)
	if betaHeader != "" {
		request[betaParameter] = jsonx.String(betaHeader)
	}
	chat.SetNative(llm.APIMessages, request)
	return chat, nil
}

// decodeTools moves tools and tool_choice from request to chat.
func decodeTools(request, chat llm.Fields) error {
	tools, ok := llm.ParseObjects(request.Remove("tools"))
	if !ok {
		return errors.New("tools must be a list of objects")
	}
	for i, tool := range tools {
		if toolType := tool.GetString("type"); toolType != "" && toolType != "custom" {
			tools[i] = llm.NewNativeObject(llm.APIMessages, tool)
			continue
		}
		function := tool.RemoveNulls().MoveMembers("name", "description")
		function["parameters"] = tool.Remove("input_schema")
		tools[i] = llm.Fields{"type": jsonx.String("function"), "function": function.Encode()}
		tools[i].SetNative(llm.APIMessages, tool)
	}

	choice := llm.ParseFields(request.Remove("tool_choice"))
	if len(tools) == 0 {
		return nil
	}
	chat["tools"] = llm.EncodeObjects(tools)
	if string(choice["disable_parallel_tool_use"]) == "true" {
		chat["parallel_tool_calls"] = json.RawMessage("false")
	}
	switch choiceType := choice.GetString("type"); choiceType {
	case "":
	case "auto", "none":
		chat["tool_choice"] = choice["type"]
	case "any":
		chat["tool_choice"] = jsonx.String("required")
	case "tool":
		chat["tool_choice"] = llm.Fields{"type": jsonx.String("function"), "function": llm.Fields{"name": choice["name"]}.Encode()}.Encode()
	default:
		return fmt.Errorf("the type of tool_choice must be auto, any, tool or none, got %.40q", choiceType)
	}
	return nil
}

func decodeMessages(system, encodedMessages json.RawMessage) (messages []llm.Fields, err error) {
	turns, ok := llm.ParseObjects(encodedMessages)
	if !ok || len(turns) == 0 {
		return nil, errors.New("messages must be a list of one or more messages")
	}
	systemBlocks, ok := parseBlocks(system)
	if !ok {
		return nil, errors.New("system must be a string or a list of blocks")
	}
	messages = decodeUserTurn("system", systemBlocks)

	for i, turn := range turns {
		blocks, ok := parseBlocks(turn["content"])
		role := turn.GetString("role")
		switch {
		case !ok:
			return nil, fmt.Errorf("the content of message %d must be a string or a list of blocks", i+1)
		case role == "user", role == "system":
			messages = append(messages, decodeUserTurn(role, blocks)...)
		case role == "assistant":
			messages = append(messages, decodeAssistantTurn(blocks)...)
		default:
			return nil, fmt.Errorf("the role of message %d must be user or assistant, got %.40q", i+1, role)
		}
	}
	if len(messages) == 0 {
		return nil, errors.New("every message is empty")
	}
	return messages, nil
}

// parseBlocks returns the blocks of content. A string is one text block.
func parseBlocks(content json.RawMessage) (blocks []llm.Fields, ok bool) {
	if llm.IsString(content) {
		return []llm.Fields{llm.NewTextPart(content)}, true
	}
	return llm.ParseObjects(content)
}

// decodeUserTurn returns one message for each tool result in blocks, and then one with the other blocks, if there are any.
func decodeUserTurn(role string, blocks []llm.Fields) (messages []llm.Fields) {
	var parts []llm.Fields
	for _, block := range blocks {
		if block.GetString("type") == "tool_result" {
			messages = append(messages, decodeToolResult(block))
		} else {
			parts = append(parts, decodePart(block))
		}
	}
	if parts != nil {
		messages = append(messages, llm.NewMessage(role, llm.EncodeContent(parts)))
	}
	return messages
}

func decodeToolResult(block llm.Fields) llm.Fields {
	blocks, _ := parseBlocks(block.Remove("content")) // Content of another type counts as none.
	for i := range blocks {
		blocks[i] = decodePart(blocks[i])
	}
	message := llm.NewMessage("tool", jsonx.String(""))
	if len(blocks) > 0 {
		message["content"] = llm.EncodeContent(blocks)
	}
	message["tool_call_id"] = block.Remove("tool_use_id")
	delete(block, "type")
	message.SetNative(llm.APIMessages, block.RemoveNulls())
	return message
}

// decodeAssistantTurn returns the message for blocks, unless they hold only thinking.
func decodeAssistantTurn(blocks []llm.Fields) []llm.Fields {
	var turn llm.AssistantTurn
	for _, block := range blocks {
		switch block.GetString("type") {
		case "thinking", "redacted_thinking":
			turn.AddReasoning(llm.APIMessages, block, block.GetString("data"))
		case "tool_use":
			call := llm.NewFunctionCall(block.GetString("id"), block.GetString("name"), string(block["input"]))
			block.MoveMembers("type", "id", "name", "input")
			if len(block.RemoveNulls()) > 0 {
				call.Native = llm.NewNativeObject(llm.APIMessages, block)[llm.Native]
			}
			turn.ToolCalls = append(turn.ToolCalls, call)
		default:
			turn.Parts = append(turn.Parts, decodePart(block))
		}
	}
	if message := turn.BuildMessage(llm.APIMessages); message != nil {
		return []llm.Fields{message}
	}
	return nil
}

// decodePart returns a content block as a part of a chat message. It modifies block.
func decodePart(block llm.Fields) llm.Fields {
	source := llm.ParseFields(block["source"])
	url := source["url"]
	if source.GetString("type") == "base64" && llm.IsString(source["data"]) {
		prefix := jsonx.String("data:" + source.GetString("media_type") + ";base64,")
		url = slices.Concat(prefix[:len(prefix)-1], source["data"][1:]) // This joins two JSON strings.
	}

	var part llm.Fields
	switch blockType := block.RemoveNulls().GetString("type"); {
	case blockType == "text" && llm.IsString(block["text"]):
		part = llm.NewTextPart(block.Remove("text"))
	case blockType == "image" && url != nil:
		part = llm.Fields{"type": jsonx.String("image_url"), "image_url": llm.Fields{"url": url}.Encode()}
	case blockType == "document" && source.GetString("type") == "base64":
		file := llm.Fields{"file_data": url, "filename": jsonx.String(cmp.Or(block.GetString("title"), "document.pdf"))}
		part = llm.Fields{"type": jsonx.String("file"), "file": file.Encode()}
	default:
		return llm.NewNativeObject(llm.APIMessages, block)
	}
	block.MoveMembers("type", "source")
	part.SetNative(llm.APIMessages, block)
	return part
}
