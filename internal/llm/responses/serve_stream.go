package responses

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
	"github.com/holdfast/holdfast/internal/sse"
)

// StreamEncoder implements llm.StreamEncoder. The same texts and result always give the same events with the same numbers,
// so a stream is resumed by encoding it again and omitting the events that the client has.
type StreamEncoder struct {
	response Response
	// firstSequence is the number of the first event to write, and nextSequence that of the next event.
	firstSequence, nextSequence int

	// doneItems holds the items that have been written whole. The open message, if there is one, follows them.
	doneItems  []llm.Fields
	messageID  json.RawMessage
	sentLength int
}

// NewStreamEncoder returns the encoder for the job that start describes. It omits the events before firstSequence.
func NewStreamEncoder(start llm.Result, parameters Parameters, firstSequence int) *StreamEncoder {
	start.Answers = nil
	return &StreamEncoder{
		response:      Response{Result: start, Parameters: parameters, Status: StatusInProgress},
		firstSequence: firstSequence,
		messageID:     jsonx.String(formatItemID("msg_", start.ID, 0)),
	}
}

// addEvent writes the event that encode returns for the next sequence number, unless the client has that event.
func (e *StreamEncoder) addEvent(events *sse.Buffer, eventType string, encode func(sequence int) []byte) {
	if e.nextSequence >= e.firstSequence {
		events.AddEvent(eventType, strconv.Itoa(e.nextSequence), encode(e.nextSequence))
	}
	e.nextSequence++
}

func (e *StreamEncoder) writeEvent(events *sse.Buffer, eventType string, members llm.Fields) {
	e.addEvent(events, eventType, func(sequence int) []byte {
		members["type"] = jsonx.String(eventType)
		members["sequence_number"] = llm.EncodeInteger(sequence)
		return members.Encode()
	})
}

// writeItemEvent writes an event about the item that follows e.doneItems.
func (e *StreamEncoder) writeItemEvent(events *sse.Buffer, eventType string, members llm.Fields) {
	members["output_index"] = llm.EncodeInteger(len(e.doneItems))
	e.writeEvent(events, eventType, members)
}

// writePartEvent writes an event about the text of the open message.
func (e *StreamEncoder) writePartEvent(events *sse.Buffer, eventType string, members llm.Fields) {
	members["item_id"] = e.messageID
	members["content_index"] = llm.EncodeInteger(0)
	e.writeItemEvent(events, eventType, members)
}

func (e *StreamEncoder) finishItem(events *sse.Buffer, item llm.Fields) {
	e.writeItemEvent(events, "response.output_item.done", llm.Fields{"item": item.Encode()})
	e.doneItems = append(e.doneItems, item)
}

// writeItem writes a complete item other than a message.
func (e *StreamEncoder) writeItem(events *sse.Buffer, item llm.Fields) {
	started := maps.Clone(item)
	isFunctionCall := item.GetString("type") == "function_call"
	if isFunctionCall {
		started["arguments"] = jsonx.String("")
		started["status"] = jsonx.String(string(StatusInProgress))
	}
	e.writeItemEvent(events, "response.output_item.added", llm.Fields{"item": started.Encode()})

	if isFunctionCall {
		e.writeItemEvent(events, "response.function_call_arguments.delta", llm.Fields{"item_id": item["id"], "delta": item["arguments"]})
		e.writeItemEvent(events, "response.function_call_arguments.done",
			llm.Fields{"item_id": item["id"], "name": item["name"], "arguments": item["arguments"]})
	}
	e.finishItem(events, item)
}

// WriteStart implements llm.StreamEncoder.
func (e *StreamEncoder) WriteStart(events *sse.Buffer) {
	response := e.response.Encode()
	e.writeEvent(events, "response.created", llm.Fields{"response": response})
	e.writeEvent(events, "response.in_progress", llm.Fields{"response": response})
}

// WritePrelude implements llm.StreamEncoder.
func (e *StreamEncoder) WritePrelude(events *sse.Buffer, prelude llm.Extras) {
	for _, item := range listExtraItems(e.response.ID, prelude) {
		e.writeItem(events, item)
	}
}

// WriteText implements llm.StreamEncoder.
func (e *StreamEncoder) WriteText(events *sse.Buffer, text string) {
	if e.sentLength == 0 {
		started := buildMessageItem(e.response.ID, llm.Answer{})
		started["status"] = jsonx.String(string(StatusInProgress))
		started["content"] = emptyList
		e.writeItemEvent(events, "response.output_item.added", llm.Fields{"item": started.Encode()})
		e.writePartEvent(events, "response.content_part.added", llm.Fields{"part": encodeTextPart(llm.Answer{})})
	}
	e.sentLength += len(text)

	e.addEvent(events, "response.output_text.delta", func(sequence int) []byte {
		const format = `{"type":"response.output_text.delta","sequence_number":%d,"item_id":%s,"output_index":%d,` +
			`"content_index":0,"delta":%s,"logprobs":[]}`
		return fmt.Appendf(nil, format, sequence, []byte(e.messageID), len(e.doneItems), jsonx.String(text))
	})
}

// WriteEnd implements llm.StreamEncoder.
func (e *StreamEncoder) WriteEnd(events *sse.Buffer, result llm.Result) {
	answer := result.Answers[0]
	items := slices.DeleteFunc(listLeadingItems(result.ID, answer), func(item llm.Fields) bool {
		return slices.ContainsFunc(e.doneItems, func(sent llm.Fields) bool { return string(sent["id"]) == string(item["id"]) })
	})
	if e.sentLength == 0 { // reasoning precedes the text if it still can
		for _, item := range items {
			e.writeItem(events, item)
		}
		items = nil
	}

	if len(answer.Text) > e.sentLength {
		e.WriteText(events, answer.Text[e.sentLength:])
	}
	if e.sentLength > 0 {
		e.finishMessage(events, answer)
	}
	for _, item := range append(items, listCallItems(result.ID, answer)...) {
		e.writeItem(events, item)
	}

	e.response.Result = result
	e.response.Status = StatusCompleted
	eventType := "response.completed"
	if answer.IsTruncated {
		eventType = "response.incomplete"
	}
	e.writeEvent(events, eventType, llm.Fields{"response": e.response.encodeWithOutput(e.doneItems)})
}

func (e *StreamEncoder) finishMessage(events *sse.Buffer, answer llm.Answer) {
	for i, annotation := range listAnnotations(answer) {
		e.writePartEvent(events, "response.output_text.annotation.added",
			llm.Fields{"annotation_index": llm.EncodeInteger(i), "annotation": annotation.Encode()})
	}
	e.writePartEvent(events, "response.output_text.done", llm.Fields{"text": jsonx.String(answer.Text), "logprobs": emptyList})
	e.writePartEvent(events, "response.content_part.done", llm.Fields{"part": encodeTextPart(answer)})
	e.finishItem(events, buildMessageItem(e.response.ID, answer))
}

// WriteError implements llm.StreamEncoder. The SDKs raise an error only for an event that has the member "error",
// and accept response.failed as a normal end. The event is never omitted, because a failed job does not keep its text.
func (e *StreamEncoder) WriteError(events *sse.Buffer, cause llm.Error) {
	e.nextSequence = max(e.nextSequence, e.firstSequence)
	event := llm.ParseFields(openai.EncodeError(cause))
	maps.Copy(event, llm.ParseFields(event["error"]))
	e.writeEvent(events, "error", event)
}
