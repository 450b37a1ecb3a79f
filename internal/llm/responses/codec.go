// Package responses is the wire format of OpenAI's Responses API.
//
// Codec translates an llm.Chat into a request to such a server, and its reply into an llm.Answer. Those requests store
// nothing at the provider, so that a conversation can move to another one. DecodeRequest, EncodeResponse and
// StreamEncoder serve the API to clients.
package responses

import (
	"cmp"
	"encoding/json"
	"maps"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
	"github.com/holdfast/holdfast/job"
)

// Codec implements llm.Codec for one model on one server.
type Codec struct {
	encodedModel json.RawMessage
	origin       string
	// defaults holds the component's params. They were written for this provider, so unknown ones among them are sent too.
	defaults                        llm.Fields
	isReasoningModel, acceptsSchema bool
}

// NewCodec returns the Codec for model on the server at baseURL. acceptsSchema makes the provider enforce a step's schema.
func NewCodec(model, baseURL string, acceptsSchema bool, defaults llm.Fields) *Codec {
	return &Codec{
		encodedModel:     jsonx.String(model),
		origin:           llm.ComputeOrigin(baseURL),
		defaults:         defaults,
		isReasoningModel: openai.IsReasoningModel(model),
		acceptsSchema:    acceptsSchema,
	}
}

// GetTokenLimit implements llm.Codec.
func (*Codec) GetTokenLimit(chat *llm.Chat) int64 {
	const smallestLimit = 16 // The API refuses a lower one.
	limit := cmp.Or(chat.GetUserLimit(), chat.FallbackLimit)
	if limit == 0 {
		return 0
	}
	return max(limit, smallestLimit)
}

// GetLargestTokenLimit implements llm.Codec.
func (*Codec) GetLargestTokenLimit() int64 { return llm.LargestAnswerTokens }

// DecodeReply implements llm.Codec.
func (c *Codec) DecodeReply(_ *llm.Chat, body string, _ job.Usage) ([]llm.Answer, *job.Failure) {
	reply := gjson.Parse(body)
	stopReason := reply.Get("status").Str
	if stopReason == "incomplete" {
		stopReason = cmp.Or(reply.Get("incomplete_details.reason").Str, stopReason)
	}
	if stopReason == "failed" || stopReason == "cancelled" || stopReason == "queued" || stopReason == "in_progress" {
		return nil, llm.NewBadReplyFailure("the response has the status " + stopReason)
	}
	if failure := llm.GetStopFailure(stopReason); failure != nil {
		return nil, failure
	}
	output := reply.Get("output")
	if !output.IsArray() {
		return nil, llm.NewBadReplyFailure("the reply has no output")
	}

	answer := llm.Answer{
		IsTruncated: llm.ParseStopCause(stopReason) == llm.StopTokenLimit,
		Extras:      llm.Extras{API: llm.APIResponses, Origin: c.origin, Reply: llm.CollectOtherMembers(reply, knownResponseMembers...)},
	}
	decoder := outputDecoder{answer: &answer, state: llm.ProviderState{API: llm.APIResponses, Origin: c.origin}}
	for _, item := range output.Array() {
		if failure := decoder.addItem(item); failure != nil {
			return nil, failure
		}
	}
	decoder.finishAnswer()
	return []llm.Answer{answer}, nil
}

// knownResponseMembers are the members of a response that Holdfast sets itself, most of them from the client's request.
var knownResponseMembers = []string{
	"id", "object", "created_at", "completed_at", "model", "status", "output", "usage", "error", "incomplete_details",
	"background", "store", "instructions", "metadata", "previous_response_id", "tools", "tool_choice", "parallel_tool_calls",
	"temperature", "top_p", "max_output_tokens", "text", "reasoning", "truncation", "user", "top_logprobs",
}

// outputDecoder collects the output items of a response in answer.
type outputDecoder struct {
	answer      *llm.Answer
	text        strings.Builder
	annotations []json.RawMessage
	state       llm.ProviderState
}

func (d *outputDecoder) addItem(item gjson.Result) *job.Failure {
	answer := d.answer
	callID := item.Get("call_id").Str
	switch itemType := item.Get("type").Str; {
	case itemType == "message":
		return d.addMessage(item)
	case itemType == "function_call":
		answer.ToolCalls = append(answer.ToolCalls, llm.NewFunctionCall(callID, item.Get("name").Str, item.Get("arguments").String()))
		return nil
	case itemType == "reasoning" && item.Get("encrypted_content").Str != "":
		d.state.Items = append(d.state.Items, json.RawMessage(item.Raw))
	case callID != "" && strings.HasSuffix(itemType, "_call"): // a tool that the client runs, and that only this API has
		custom := llm.Fields{"name": jsonx.String(cmp.Or(item.Get("name").Str, itemType)), "input": jsonx.String(item.Get("input").Str)}
		answer.ToolCalls = append(answer.ToolCalls, llm.MessageToolCall{ID: callID, Type: "custom", Custom: custom.Encode()})
	}
	answer.Extras.Items = append(answer.Extras.Items, json.RawMessage(item.Raw))
	return nil
}

func (d *outputDecoder) addMessage(item gjson.Result) *job.Failure {
	d.answer.Extras.Message = llm.CollectOtherMembers(item, "id", "type", "role", "status", "content")
	for _, part := range item.Get("content").Array() {
		switch part.Get("type").Str {
		case "refusal":
			return llm.NewRefusalFailure(part.Get("refusal").Str)
		case "output_text":
			d.text.WriteString(part.Get("text").Str)
			for _, annotation := range part.Get("annotations").Array() {
				d.annotations = append(d.annotations, nestMembers(llm.ParseFields([]byte(annotation.Raw))).Encode())
			}
		}
	}
	return nil
}

func (d *outputDecoder) finishAnswer() {
	d.answer.Text = d.text.String()
	if d.annotations != nil {
		d.answer.Extras.Annotations = llm.EncodeList(d.annotations...)
	}
	if d.state.Items != nil {
		d.answer.State = d.state.ToMembers()
	}
}

// nestMembers converts an object from this API's form, {"type": T, …}, to that of the chat API, {"type": T, T: {…}}.
func nestMembers(object llm.Fields) llm.Fields {
	objectType := object.Remove("type")
	return llm.Fields{"type": objectType, llm.DecodeString(objectType): object.Encode()}
}

// flattenMembers reverses nestMembers. It modifies object.
func flattenMembers(object llm.Fields) llm.Fields {
	maps.Copy(object, llm.ParseFields(object.Remove(object.GetString("type"))))
	return object
}

// EnableStreaming implements llm.Codec.
func (c *Codec) EnableStreaming(_ *llm.Chat, request *httpclient.Request) llm.StreamDecoder {
	request.Body = llm.AppendMembers(request.Body, `"stream":true`)
	return &streamDecoder{origin: c.origin}
}

// streamDecoder implements llm.StreamDecoder. The final event has the whole response.
type streamDecoder struct {
	origin    string
	doneItems []json.RawMessage
	response  gjson.Result
}

// DecodeEvent implements llm.StreamDecoder.
func (d *streamDecoder) DecodeEvent(data string) llm.Delta {
	if data == "[DONE]" {
		return llm.Delta{IsLast: true}
	}
	if !gjson.Valid(data) {
		return llm.Delta{ErrorBody: llm.MalformedEventError}
	}

	event := gjson.Parse(data)
	switch eventType := event.Get("type").Str; eventType {
	case "response.output_text.delta":
		text := event.Get("delta").Str
		return llm.Delta{Text: text, ByteCount: len(text)}
	case "response.function_call_arguments.delta", "response.refusal.delta":
		return llm.Delta{ByteCount: len(event.Get("delta").Str)}
	case "response.output_item.done":
		item := event.Get("item")
		d.doneItems = append(d.doneItems, json.RawMessage(item.Raw))
		if isExtraItem(item) { // the others have been counted as deltas
			return llm.Delta{ByteCount: len(item.Raw)}
		}
	case "response.completed", "response.incomplete", "response.failed":
		d.response = event.Get("response")
		return llm.Delta{IsLast: true}
	case "error", "":
		if event.Get("error").Exists() {
			return llm.Delta{ErrorBody: data}
		}
		if eventType == "error" {
			return llm.Delta{ErrorBody: `{"error":` + data + `}`}
		}
	}
	return llm.Delta{}
}

func isExtraItem(item gjson.Result) bool {
	itemType := item.Get("type").Str
	return itemType != "message" && itemType != "function_call"
}

// GetPrelude implements llm.StreamDecoder.
func (d *streamDecoder) GetPrelude() llm.Extras {
	prelude := llm.Extras{API: llm.APIResponses, Origin: d.origin}
	for _, item := range d.doneItems {
		if isExtraItem(gjson.ParseBytes(item)) {
			prelude.Items = append(prelude.Items, item)
		}
	}
	return prelude
}

// BuildReply implements llm.StreamDecoder.
func (d *streamDecoder) BuildReply() (body []byte, isWhole bool) {
	if !d.response.IsObject() {
		return nil, false
	}
	if d.doneItems == nil || d.response.Get("output.0").Exists() {
		return []byte(d.response.Raw), true
	}
	response := llm.ParseFields([]byte(d.response.Raw)) // Some servers do not repeat the output in the final event.
	response["output"] = llm.EncodeList(d.doneItems...)
	return response.Encode(), true
}
