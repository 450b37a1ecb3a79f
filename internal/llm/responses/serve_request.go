package responses

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// ItemFinder returns the output item with the given id, for an item_reference.
type ItemFinder func(id string) (llm.Fields, error)

// DecodeRequest returns a client's request, which has neither model nor stream, in the chat form. It modifies request.
// earlierMessages is the conversation of its previous_response_id. An error of findItem is returned unchanged,
// and any other wraps ErrInvalidRequest.
func DecodeRequest(request llm.Fields, earlierMessages []llm.Fields, findItem ItemFinder) (llm.Fields, error) {
	request.RemoveNulls()
	for _, name := range []string{"conversation", "prompt"} {
		if request[name] != nil {
			return nil, newInvalidError("%s refers to data at OpenAI, and is not supported: use input, instructions and previous_response_id", name)
		}
	}

	chat := request.MoveMembers(sharedParameters...)
	chat[llm.MaxCompletionTokens] = request.Remove("max_output_tokens")
	chat["reasoning_effort"] = removeNestedMember(request, "reasoning", "effort")
	chat["verbosity"] = removeNestedMember(request, "text", "verbosity")
	format := llm.ParseFields(removeNestedMember(request, "text", "format"))
	switch format.GetString("type") {
	case "json_schema":
		chat["response_format"] = nestMembers(format).Encode()
	case "json_object":
		chat["response_format"] = format.Encode()
	}
	if err := decodeTools(request, chat); err != nil {
		return nil, err
	}

	// Instructions are a parameter and not a message, because a later response does not inherit them.
	instructions := request.Remove("instructions")
	if instructions != nil && !llm.IsString(instructions) {
		return nil, newInvalidError("instructions must be a string")
	}
	if len(instructions) > len(`""`) {
		chat["system"] = instructions
	}
	conversation := conversation{messages: earlierMessages, findItem: findItem}
	if err := conversation.addInput(request.Remove("input")); err != nil {
		return nil, err
	}
	chat["messages"] = llm.EncodeObjects(conversation.messages)

	if request["store"] == nil { // With this member, every such job is recognizable as a response.
		request["store"] = json.RawMessage("true")
	}
	chat.SetNative(llm.APIResponses, request)
	return chat, nil
}

// ErrInvalidRequest is wrapped by the errors for a request that the client must correct.
var ErrInvalidRequest = errors.New("the request is invalid")

func newInvalidError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidRequest, fmt.Sprintf(format, args...))
}

// removeNestedMember deletes and returns the member name of the object request[parentName]. It deletes an emptied parent too.
func removeNestedMember(request llm.Fields, parentName, name string) json.RawMessage {
	parent := llm.ParseFields(request.Remove(parentName)).RemoveNulls()
	value := parent.Remove(name)
	if len(parent) > 0 {
		request[parentName] = parent.Encode()
	}
	return value
}

// decodeTools moves tools and tool_choice from request to chat.
func decodeTools(request, chat llm.Fields) error {
	tools, ok := llm.ParseObjects(request.Remove("tools"))
	if !ok {
		return newInvalidError("tools must be a list of objects")
	}
	encodedChoice := request.Remove("tool_choice")
	if len(tools) == 0 {
		delete(chat, "parallel_tool_calls") // The chat API refuses it without tools.
		return nil
	}

	for i, tool := range tools {
		if tool.GetString("type") != "function" {
			tools[i] = llm.NewNativeObject(llm.APIResponses, tool)
			continue
		}
		tools[i] = nestMembers(tool.RemoveNulls().MoveMembers("type", "name", "description", "parameters", "strict"))
		tools[i].SetNative(llm.APIResponses, tool)
	}
	chat["tools"] = llm.EncodeObjects(tools)

	choice := llm.ParseFields(encodedChoice)
	switch choice.GetString("type") {
	case "":
		chat["tool_choice"] = encodedChoice
	case "allowed_tools":
		allowedTools, _ := llm.ParseObjects(choice["tools"])
		for i, tool := range allowedTools {
			allowedTools[i] = nestMembers(tool)
		}
		choice["tools"] = llm.EncodeObjects(allowedTools)
		chat["tool_choice"] = nestMembers(choice).Encode()
	default:
		chat["tool_choice"] = nestMembers(choice).Encode()
	}
	return nil
}

// conversation collects input items as chat messages.
type conversation struct {
	messages []llm.Fields
	// turn holds the assistant's items since the last item of another kind.
	turn     llm.AssistantTurn
	findItem ItemFinder
}

func (c *conversation) addInput(input json.RawMessage) error {
	if llm.IsString(input) {
		c.addMessage(llm.NewMessage("user", input))
		return nil
	}
	items, ok := llm.ParseObjects(input)
	if !ok {
		return newInvalidError("input must be a string or a list of items")
	}

	for _, item := range items {
		if err := c.addItem(item.RemoveNulls()); err != nil {
			return err
		}
	}
	c.endTurn()
	if len(c.messages) == 0 {
		return newInvalidError("input must be a string or a list of one or more items")
	}
	return nil
}

func (c *conversation) endTurn() {
	if message := c.turn.BuildMessage(llm.APIResponses); message != nil {
		c.messages = append(c.messages, message)
	}
	c.turn = llm.AssistantTurn{}
}

func (c *conversation) addMessage(message llm.Fields) {
	c.endTurn()
	c.messages = append(c.messages, message)
}

func (c *conversation) addItem(item llm.Fields) error {
	itemType := item.GetString("type")
	switch {
	case item["role"] != nil && (itemType == "" || itemType == "message"):
		return c.addMessageItem(item)
	case itemType == "item_reference", itemType == "":
		return c.addReferencedItem(item.GetString("id"))
	case itemType == "reasoning" && item["encrypted_content"] == nil:
		if isOwnItemID(item.GetString("id")) { // No provider could read the others, because none has stored them.
			return c.addReferencedItem(item.GetString("id"))
		}
	case itemType == "reasoning":
		c.turn.AddReasoning(llm.APIResponses, item, item.GetString("encrypted_content"))
	case itemType == "function_call":
		call := llm.NewFunctionCall(item.GetString("call_id"), item.GetString("name"), item.GetString("arguments"))
		item.MoveMembers("type", "id", "status", "call_id", "name", "arguments", "parsed_arguments")
		call.Native = llm.NewNativeObject(llm.APIResponses, item)[llm.Native]
		c.turn.ToolCalls = append(c.turn.ToolCalls, call)
	case itemType == "function_call_output":
		parts, err := decodeContent(item["output"])
		message := llm.NewMessage("tool", jsonx.String(""))
		if len(parts) > 0 {
			message["content"] = llm.EncodeContent(parts)
		}
		message["tool_call_id"] = item["call_id"]
		c.addMessage(message)
		return err
	default:
		message := llm.NewNativeObject(llm.APIResponses, item)
		message["role"] = message.Remove("type")
		c.addMessage(message)
	}
	return nil
}

func (c *conversation) addReferencedItem(id string) error {
	isHostedToolItem := id != "" && !slices.ContainsFunc(itemIDPrefixes, func(prefix string) bool { return strings.HasPrefix(id, prefix) })
	if isHostedToolItem { // The provider has not stored it, and the answer that follows it has its findings.
		return nil
	}
	item, err := c.findItem(id)
	if err != nil || item.GetString("type") == "reasoning" && item["encrypted_content"] == nil {
		return err
	}
	return c.addItem(item)
}

func (c *conversation) addMessageItem(item llm.Fields) error {
	role := item.GetString("role")
	parts, err := decodeContent(item["content"])
	item.MoveMembers("type", "id", "status", "role", "content")
	switch {
	case err != nil:
		return err
	case role == "assistant":
		c.turn.Parts = append(c.turn.Parts, parts...)
		c.turn.NativeMembers = item
		return nil
	case role != "user" && role != "system" && role != "developer":
		return newInvalidError("a message's role must be user, assistant, system or developer, got %.40q", role)
	case len(parts) == 0:
		return newInvalidError("a %s message has no content", role)
	}

	if role == "developer" { // Many compatible servers know only the older name.
		item["role"] = jsonx.String(role)
		role = "system"
	}
	message := llm.NewMessage(role, llm.EncodeContent(parts))
	message.SetNative(llm.APIResponses, item)
	c.addMessage(message)
	return nil
}

func decodeContent(content json.RawMessage) ([]llm.Fields, error) {
	if llm.IsString(content) {
		return []llm.Fields{llm.NewTextPart(content)}, nil
	}
	parts, ok := llm.ParseObjects(content)
	if !ok {
		return nil, newInvalidError("content must be a string or a list of parts")
	}
	for i, part := range parts {
		parts[i] = decodePart(part.RemoveNulls())
	}
	return parts, nil
}

// decodePart returns a content part in the chat form. It modifies part.
func decodePart(part llm.Fields) llm.Fields {
	var decoded llm.Fields
	switch partType := part.GetString("type"); {
	case partType == "output_text" && llm.IsString(part["text"]):
		return llm.NewTextPart(part["text"]) // The other members describe how it was generated.
	case partType == "input_text" && llm.IsString(part["text"]):
		decoded = llm.NewTextPart(part.Remove("text"))
	case partType == "refusal":
		return part
	case partType == "input_image" && part["image_url"] != nil:
		image := llm.Fields{"url": part.Remove("image_url")}
		maps.Copy(image, part.MoveMembers("detail"))
		decoded = llm.Fields{"type": jsonx.String("image_url"), "image_url": image.Encode()}
	case partType == "input_file" && part["file_url"] == nil:
		decoded = llm.Fields{"type": jsonx.String("file"), "file": part.MoveMembers("file_data", "file_id", "filename").Encode()}
	default:
		return llm.NewNativeObject(llm.APIResponses, part)
	}
	delete(part, "type")
	decoded.SetNative(llm.APIResponses, part)
	return decoded
}
