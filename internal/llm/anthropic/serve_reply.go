package anthropic

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// EncodeMessage returns result as a message.
func EncodeMessage(result llm.Result) json.RawMessage {
	answer := result.Answers[0]
	message := buildEnvelope(result)
	maps.Copy(message, buildStop(answer))

	// The provider's own blocks tell which part of the text each citation belongs to.
	ownBlocks := llm.EncodeList(answer.Extras.SelectFor(llm.APIMessages).Items...)
	isUnchanged := answer.Text != "" && len(answer.ToolCalls) == 0 && !answer.IsTruncated && llm.JoinText(gjson.ParseBytes(ownBlocks)) == answer.Text
	if isUnchanged {
		message["content"] = ownBlocks
		return message.Encode()
	}

	blocks := listExtraBlocks(answer)
	if answer.Text != "" {
		block := llm.NewTextPart(jsonx.String(answer.Text))
		if citations := listCitations(answer); citations != nil {
			block["citations"] = llm.EncodeList(citations...)
		}
		blocks = append(blocks, block.Encode())
	}
	message["content"] = llm.EncodeList(append(blocks, listToolUseBlocks(answer)...)...)
	return message.Encode()
}

// buildEnvelope returns a message that has neither content nor a stop reason.
func buildEnvelope(result llm.Result) llm.Fields {
	return llm.Fields{
		"id":            jsonx.String("msg_" + result.ID),
		"type":          jsonx.String("message"),
		"role":          jsonx.String("assistant"),
		"model":         jsonx.String(result.Model),
		"content":       json.RawMessage("[]"),
		"stop_reason":   llm.Null,
		"stop_sequence": llm.Null,
		"usage":         encodeUsage(result.Usage),
	}
}

// buildStop returns the members of a message that say why it ended, and the unknown members of the provider's reply.
func buildStop(answer llm.Answer) llm.Fields {
	stop := llm.Fields{"stop_sequence": llm.Null}
	maps.Copy(stop, answer.Extras.SelectFor(llm.APIMessages).Reply)
	reason := "end_turn"
	switch {
	case answer.IsTruncated:
		reason = "max_tokens"
	case len(answer.ToolCalls) > 0:
		reason = "tool_use"
	case !llm.IsNull(stop["stop_sequence"]):
		reason = "stop_sequence"
	}
	stop["stop_reason"] = jsonx.String(reason)
	return stop
}

func encodeUsage(usage job.Usage) json.RawMessage {
	return llm.Fields{
		"input_tokens":                llm.EncodeInteger(usage.InputTokens - usage.CachedTokens - usage.CacheWriteTokens),
		"output_tokens":               llm.EncodeInteger(usage.OutputTokens),
		"cache_read_input_tokens":     llm.EncodeInteger(usage.CachedTokens),
		"cache_creation_input_tokens": llm.EncodeInteger(usage.CacheWriteTokens),
	}.Encode()
}

// listExtraBlocks returns the blocks of answer that are neither text nor tool calls. The reasoning state of a provider
// of another API becomes a redacted_thinking block, which clients send back unchanged.
func listExtraBlocks(answer llm.Answer) []json.RawMessage {
	if answer.Extras.API == llm.APIMessages {
		return slices.DeleteFunc(slices.Clone(answer.Extras.Items), func(block json.RawMessage) bool { return !isExtraBlock(block) })
	}
	if token := llm.EncodeStateToken(answer); token != "" {
		return []json.RawMessage{llm.Fields{"type": jsonx.String("redacted_thinking"), "data": jsonx.String(token)}.Encode()}
	}
	return nil
}

func listCitations(answer llm.Answer) (citations []json.RawMessage) {
	for _, block := range answer.Extras.SelectFor(llm.APIMessages).Items {
		for _, citation := range gjson.GetBytes(block, "citations").Array() {
			citations = append(citations, json.RawMessage(citation.Raw))
		}
	}
	return citations
}

func listToolUseBlocks(answer llm.Answer) (blocks []json.RawMessage) {
	for _, call := range answer.ToolCalls {
		if call.Function != nil && llm.IsJSONObject(call.Function.Arguments) {
			blocks = append(blocks, encodeToolUse(call))
		}
	}
	return blocks
}

// errorTypes holds the error type of each HTTP status that has its own.
var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusConflict:              "conflict_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusServiceUnavailable:    "overloaded_error",
	http.StatusGatewayTimeout:        "timeout_error",
}

// EncodeError returns cause in Anthropic's error format. Holdfast's name for the cause is in details.error_code.
func EncodeError(cause llm.Error) json.RawMessage {
	genericType := "invalid_request_error"
	if cause.Status >= http.StatusInternalServerError {
		genericType = "api_error"
	}
	details := llm.Fields{
		"type":    jsonx.String(cmp.Or(errorTypes[cause.Status], genericType)),
		"message": jsonx.String(cause.Message),
		"details": llm.Fields{"error_code": jsonx.String(cause.Code)}.Encode(),
	}
	return llm.Fields{"type": jsonx.String("error"), "error": details.Encode()}.Encode()
}

// StreamEncoder implements llm.StreamEncoder.
type StreamEncoder struct {
	start llm.Result
	// blockIndex is the index of the open text block, or else of the next block.
	blockIndex int
	sentLength int
	prelude    []json.RawMessage
}

// NewStreamEncoder returns the encoder for the job that start describes.
func NewStreamEncoder(start llm.Result) *StreamEncoder {
	start.Usage = job.Usage{}
	return &StreamEncoder{start: start}
}

func writeEvent(events *sse.Buffer, eventType string, members llm.Fields) {
	members["type"] = jsonx.String(eventType)
	events.AddEvent(eventType, "", members.Encode())
}

func (e *StreamEncoder) startBlock(events *sse.Buffer, block llm.Fields) {
	writeEvent(events, "content_block_start", llm.Fields{"index": llm.EncodeInteger(e.blockIndex), "content_block": block.Encode()})
}

// writeDelta writes a delta of the open block, whose only other member is name.
func (e *StreamEncoder) writeDelta(events *sse.Buffer, deltaType, name string, value json.RawMessage) {
	const format = `{"type":"content_block_delta","index":%d,"delta":{"type":"%s","%s":%s}}`
	events.AddEvent("content_block_delta", "", fmt.Appendf(nil, format, e.blockIndex, deltaType, name, []byte(value)))
}

func (e *StreamEncoder) stopBlock(events *sse.Buffer) {
	writeEvent(events, "content_block_stop", llm.Fields{"index": llm.EncodeInteger(e.blockIndex)})
	e.blockIndex++
}

// writeBlock writes a complete block. Clients expect its input, thinking and signature as deltas.
func (e *StreamEncoder) writeBlock(events *sse.Buffer, encoded json.RawMessage) {
	block := llm.ParseFields(encoded)
	streamed := block.MoveMembers("input", "thinking", "signature")
	for name := range streamed {
		block[name] = jsonx.String("")
	}
	if streamed["input"] != nil {
		block["input"] = json.RawMessage("{}")
	}

	e.startBlock(events, block)
	if streamed["input"] != nil {
		e.writeDelta(events, "input_json_delta", "partial_json", jsonx.String(string(streamed["input"])))
	}
	for _, name := range []string{"thinking", "signature"} {
		if streamed[name] != nil {
			e.writeDelta(events, name+"_delta", name, streamed[name])
		}
	}
	e.stopBlock(events)
}

// WriteStart implements llm.StreamEncoder.
func (e *StreamEncoder) WriteStart(events *sse.Buffer) {
	writeEvent(events, "message_start", llm.Fields{"message": buildEnvelope(e.start).Encode()})
}

// WritePrelude implements llm.StreamEncoder.
func (e *StreamEncoder) WritePrelude(events *sse.Buffer, prelude llm.Extras) {
	e.prelude = prelude.SelectFor(llm.APIMessages).Items
	for _, block := range e.prelude {
		e.writeBlock(events, block)
	}
}

// WriteText implements llm.StreamEncoder.
func (e *StreamEncoder) WriteText(events *sse.Buffer, text string) {
	if e.sentLength == 0 {
		e.startBlock(events, llm.NewTextPart(jsonx.String("")))
	}
	e.sentLength += len(text)
	e.writeDelta(events, "text_delta", "text", jsonx.String(text))
}

// WriteEnd implements llm.StreamEncoder.
func (e *StreamEncoder) WriteEnd(events *sse.Buffer, result llm.Result) {
	answer := result.Answers[0]
	blocks := slices.DeleteFunc(listExtraBlocks(answer), func(block json.RawMessage) bool {
		return slices.ContainsFunc(e.prelude, func(sent json.RawMessage) bool { return bytes.Equal(sent, block) })
	})
	if e.sentLength == 0 { // thinking precedes the text if it still can
		for _, block := range blocks {
			e.writeBlock(events, block)
		}
		blocks = nil
	}

	if len(answer.Text) > e.sentLength {
		e.WriteText(events, answer.Text[e.sentLength:])
	}
	if e.sentLength > 0 {
		for _, citation := range listCitations(answer) {
			e.writeDelta(events, "citations_delta", "citation", citation)
		}
		e.stopBlock(events)
	}
	for _, block := range append(blocks, listToolUseBlocks(answer)...) {
		e.writeBlock(events, block)
	}

	writeEvent(events, "message_delta", llm.Fields{"delta": buildStop(answer).Encode(), "usage": encodeUsage(result.Usage)})
	writeEvent(events, "message_stop", llm.Fields{})
}

// WriteError implements llm.StreamEncoder.
func (*StreamEncoder) WriteError(events *sse.Buffer, cause llm.Error) {
	events.AddEvent("error", "", EncodeError(cause))
}
