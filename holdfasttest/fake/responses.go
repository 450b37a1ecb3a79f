package fake

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Responses starts a provider of OpenAI's Responses API that stores nothing. Like the real one, it answers 400 to a request
// with no model or input, a parameter of the chat API, or function calls and outputs that do not match. It accepts any key, or none.
func Responses(respond Responder) *Server { return startServer(responsesProtocol{}, "/v1", respond) }

type responsesProtocol struct{}

var responsesRejectedParameters = []string{
	"messages", "system", "n", "stop", "seed", "max_tokens", "max_completion_tokens", "response_format", "reasoning_effort", "previous_response_id",
}

func (responsesProtocol) parseRequest(call *Call) *Reply {
	if _, rejection := parseChatRequest(call, "/responses"); rejection != nil {
		return rejection
	}
	request := gjson.Parse(call.Body).Map()
	for _, name := range responsesRejectedParameters {
		if request[name].Exists() {
			return newBadRequest("Unknown parameter: '%s'.", name)
		}
	}
	if request["input"].Type == gjson.String {
		call.UserText = request["input"].Str
		return nil
	}
	if !request["input"].Get("0").Exists() {
		return newBadRequest("input is required")
	}
	return readInputItems(call, request["input"].Array())
}

// readInputItems sets the texts of call from items. It returns the error reply for the first invalid item, or nil.
func readInputItems(call *Call, items []gjson.Result) *Reply {
	var pendingIDs []string // These function calls have no output yet.
	for i, item := range items {
		callID := item.Get("call_id").Str
		switch itemType := item.Get("type").Str; itemType {
		case "", "message":
			var parts content
			if jsonx.Unmarshal([]byte(item.Get("content").Raw), &parts) != nil {
				return newBadRequest("input[%d]: content is required", i)
			}
			call.addMessage(chatMessage{Role: item.Get("role").Str, Content: parts})
		case "function_call":
			pendingIDs = append(pendingIDs, callID)
		case "function_call_output":
			idIndex := slices.Index(pendingIDs, callID)
			if idIndex < 0 {
				return newBadRequest("input[%d]: no tool call found for the output with call_id %q", i, callID)
			}
			pendingIDs = slices.Delete(pendingIDs, idIndex, idIndex+1)
			call.ToolResult = item.Get("output").String()
		case "reasoning":
			if !strings.HasPrefix(item.Get("encrypted_content").Str, signaturePrefix) {
				return newBadRequest("input[%d]: the encrypted content could not be verified", i)
			}
		default:
			return newBadRequest("input[%d]: unknown item type %q", i, itemType)
		}
	}
	if len(pendingIDs) > 0 {
		return newBadRequest("input: no tool output found for function call %q", pendingIDs[0])
	}
	return nil
}

// outputItem is one element of a response's output.
type outputItem struct {
	id, encoded string
	// deltaType is the type of the events that carry text, which is the item's text or arguments.
	deltaType, text string
}

func listOutputItems(call Call, reply Reply) (items []outputItem) {
	if reply.Reasoning != "" {
		const format = `{"type":"reasoning","id":"rs_%d","summary":[],"encrypted_content":%s}`
		items = append(items, outputItem{encoded: fmt.Sprintf(format, call.N, jsonx.String(signaturePrefix+reply.Reasoning))})
	}

	const messageFormat = `{"type":"message","id":%q,"role":"assistant","status":"completed","content":[%s]}`
	message := outputItem{id: fmt.Sprintf("msg_%d", call.N), deltaType: "response.output_text.delta", text: reply.Text}
	part := fmt.Sprintf(`{"type":"output_text","text":%s,"annotations":[]}`, jsonx.String(reply.Text))
	if reply.Refusal != "" {
		message.deltaType = "response.refusal.delta"
		message.text = reply.Refusal
		part = fmt.Sprintf(`{"type":"refusal","refusal":%s}`, jsonx.String(reply.Refusal))
	}
	message.encoded = fmt.Sprintf(messageFormat, message.id, part)
	if message.text != "" || len(reply.ToolCalls) == 0 {
		items = append(items, message)
	}

	for i, toolCall := range reply.getToolCalls(call, "call") {
		const format = `{"type":"function_call","id":%q,"status":"completed","call_id":%s,"name":%s,"arguments":%s}`
		item := outputItem{id: fmt.Sprintf("fc_%d_%d", call.N, i), deltaType: "response.function_call_arguments.delta", text: toolCall.Arguments}
		item.encoded = fmt.Sprintf(format, item.id, jsonx.String(toolCall.ID), jsonx.String(toolCall.Name), jsonx.String(toolCall.Arguments))
		items = append(items, item)
	}
	return items
}

func (responsesProtocol) encodeReply(call Call, reply Reply) string {
	if reply.isError() {
		return encodeOpenAIError(reply)
	}
	var output []string
	for _, item := range listOutputItems(call, reply) {
		output = append(output, item.encoded)
	}
	status := `"completed"`
	if reply.CutOff {
		status = `"incomplete","incomplete_details":{"reason":"max_output_tokens"}`
	}

	const format = `{"id":"resp_%d","object":"response","created_at":%d,"model":%s,"status":%s,"error":null,"output":[%s],` +
		`"usage":{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}}`
	usage := reply.getUsage(call)
	return fmt.Sprintf(format, call.N, call.At.Unix(), jsonx.String(call.Model), status, strings.Join(output, ","),
		usage.InputTokens, usage.OutputTokens, usage.InputTokens+usage.OutputTokens, usage.CachedTokens, usage.CacheWriteTokens)
}

func (p responsesProtocol) encodeEvents(call Call, reply Reply) (events eventList, errorEvent event) {
	events.addEvent("response.created", `"response":{"id":"resp_%d","object":"response","status":"in_progress","output":[]}`, call.N)
	for i, item := range listOutputItems(call, reply) {
		events.addEvent("response.output_item.added", `"output_index":%d,"item":{"type":%s,"id":%q}`, i, gjson.Get(item.encoded, "type").Raw, item.id)
		events.addDeltas(item.deltaType, fmt.Sprintf(`"output_index":%d,"content_index":0,"item_id":%q,"delta":`, i, item.id), item.text, "")
		events.addEvent("response.output_item.done", `"output_index":%d,"item":%s`, i, item.encoded)
	}
	finalType := "response.completed"
	if reply.CutOff {
		finalType = "response.incomplete"
	}
	events.addEvent(finalType, `"response":%s`, p.encodeReply(call, reply))

	for i, next := range events {
		events[i].data = fmt.Sprintf(`{"type":%q,"sequence_number":%d,%s}`, next.name, i, next.data)
	}
	return events, event{name: "error", data: `{"type":"error","code":"server_error","message":"the model is overloaded","param":null}`}
}
