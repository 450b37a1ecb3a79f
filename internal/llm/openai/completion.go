package openai

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// EncodeCompletion returns result as a chat completion.
func EncodeCompletion(result llm.Result) json.RawMessage {
	choices := make([]llm.Fields, len(result.Answers))
	for i, answer := range result.Answers {
		message := buildMessage(answer)
		if message["refusal"] == nil {
			message["refusal"] = llm.Null
		}
		choices[i] = buildChoice(i, answer)
		choices[i]["message"] = message.Encode()
	}

	completion := buildEnvelope(result, "chat.completion")
	completion["choices"] = llm.EncodeObjects(choices)
	completion["usage"] = encodeUsage(result.Usage)
	return completion.Encode()
}

// buildEnvelope returns the members that a completion and its chunks have in common.
func buildEnvelope(result llm.Result, object string) llm.Fields {
	envelope := llm.Fields{}
	if len(result.Answers) > 0 {
		maps.Copy(envelope, result.Answers[0].Extras.SelectFor(llm.APIChat).Reply)
	}
	envelope["id"] = jsonx.String("chatcmpl-" + result.ID)
	envelope["object"] = jsonx.String(object)
	envelope["created"] = llm.EncodeInteger(result.CreatedAt.Unix())
	envelope["model"] = jsonx.String(result.Model)
	return envelope
}

// buildChoice returns the choice for answer, without its message.
func buildChoice(index int, answer llm.Answer) llm.Fields {
	finishReason := "stop"
	switch {
	case answer.IsTruncated:
		finishReason = "length"
	case len(answer.ToolCalls) > 0:
		finishReason = "tool_calls"
	}

	choice := llm.Fields{"logprobs": llm.Null}
	maps.Copy(choice, answer.Extras.SelectFor(llm.APIChat).Choice)
	choice["index"] = llm.EncodeInteger(index)
	choice["finish_reason"] = jsonx.String(finishReason)
	return choice
}

func buildMessage(answer llm.Answer) llm.Fields {
	extras := answer.Extras.SelectFor(llm.APIChat)
	message := llm.Fields{"annotations": extras.Annotations}
	maps.Copy(message, extras.Message)
	maps.Copy(message, answer.BuildMessage())
	return message
}

func encodeUsage(usage job.Usage) json.RawMessage {
	return llm.Fields{
		"prompt_tokens":         llm.EncodeInteger(usage.InputTokens),
		"completion_tokens":     llm.EncodeInteger(usage.OutputTokens),
		"total_tokens":          llm.EncodeInteger(usage.InputTokens + usage.OutputTokens),
		"prompt_tokens_details": llm.Fields{"cached_tokens": llm.EncodeInteger(usage.CachedTokens)}.Encode(),
	}.Encode()
}

// EncodeError returns cause in the error format of OpenAI's APIs.
func EncodeError(cause llm.Error) json.RawMessage {
	details := llm.Fields{
		"message": jsonx.String(cause.Message),
		"type":    jsonx.String("invalid_request_error"),
		"param":   llm.Null,
		"code":    jsonx.String(cause.Code),
	}
	if cause.Status >= http.StatusInternalServerError {
		details["type"] = jsonx.String("server_error")
	}
	if cause.Code == "unknown_pipeline" {
		details["code"] = jsonx.String("model_not_found")
		details["param"] = jsonx.String("model")
	}
	return llm.Fields{"error": details.Encode()}.Encode()
}

// StreamEncoder implements llm.StreamEncoder.
type StreamEncoder struct {
	// chunkPrefix is the beginning of a chunk, up to the delta of its first choice.
	chunkPrefix   []byte
	includesUsage bool
	sentLength    int
	prelude       llm.Fields
	// chunk is reused for each text.
	chunk []byte
}

// NewStreamEncoder returns the encoder for the job that start describes. includesUsage adds a chunk with the token counts.
func NewStreamEncoder(start llm.Result, includesUsage bool) *StreamEncoder {
	start.Answers = nil
	envelope := buildEnvelope(start, "chat.completion.chunk").Encode()
	prefix := slices.Concat(envelope[:len(envelope)-1], []byte(`,"choices":[{"index":0,"logprobs":null,"finish_reason":null,"delta":`))
	return &StreamEncoder{chunkPrefix: prefix, includesUsage: includesUsage}
}

// writeDelta writes a chunk whose delta is the concatenation of parts.
func (e *StreamEncoder) writeDelta(events *sse.Buffer, parts ...[]byte) {
	e.chunk = append(e.chunk[:0], e.chunkPrefix...)
	for _, part := range parts {
		e.chunk = append(e.chunk, part...)
	}
	e.chunk = append(e.chunk, "}]}"...)
	events.AddEvent("", "", e.chunk)
}

// WriteStart implements llm.StreamEncoder.
func (e *StreamEncoder) WriteStart(events *sse.Buffer) {
	e.writeDelta(events, []byte(`{"role":"assistant"}`))
}

// WritePrelude implements llm.StreamEncoder.
func (e *StreamEncoder) WritePrelude(events *sse.Buffer, prelude llm.Extras) {
	e.prelude = prelude.SelectFor(llm.APIChat).Message
	if len(e.prelude) > 0 {
		e.writeDelta(events, e.prelude.Encode())
	}
}

// WriteText implements llm.StreamEncoder.
func (e *StreamEncoder) WriteText(events *sse.Buffer, text string) {
	e.sentLength += len(text)
	e.writeDelta(events, []byte(`{"content":`), jsonx.String(text), []byte("}"))
}

// WriteEnd implements llm.StreamEncoder. It writes one chunk with the rest of each message and one with its finish reason.
func (e *StreamEncoder) WriteEnd(events *sse.Buffer, result llm.Result) {
	writeChunk := func(usage json.RawMessage, choices ...llm.Fields) {
		chunk := buildEnvelope(result, "chat.completion.chunk")
		chunk["choices"] = llm.EncodeObjects(choices)
		chunk["usage"] = usage
		events.AddEvent("", "", chunk.Encode())
	}

	for i, answer := range result.Answers {
		delta := e.buildRemainder(i, answer).Encode()
		if string(delta) != "{}" {
			writeChunk(nil, llm.Fields{"index": llm.EncodeInteger(i), "delta": delta, "logprobs": llm.Null, "finish_reason": llm.Null})
		}
		lastChoice := buildChoice(i, answer)
		lastChoice["delta"] = json.RawMessage("{}")
		writeChunk(nil, lastChoice)
	}
	if e.includesUsage {
		writeChunk(encodeUsage(result.Usage))
	}
	events.AddEvent("", "", []byte("[DONE]"))
}

// buildRemainder returns the delta with the members of the answer at index that have not been written.
func (e *StreamEncoder) buildRemainder(index int, answer llm.Answer) llm.Fields {
	delta := buildMessage(answer).RemoveNulls()
	if index == 0 {
		delete(delta, "role")
		e.removePrelude(delta)
	}
	if index == 0 && e.sentLength > 0 {
		delete(delta, "content")
		if len(answer.Text) > e.sentLength {
			delta["content"] = jsonx.String(answer.Text[e.sentLength:])
		}
	}

	calls, _ := llm.ParseObjects(delta["tool_calls"])
	for i, call := range calls {
		call["index"] = llm.EncodeInteger(i)
	}
	if len(calls) > 0 {
		delta["tool_calls"] = llm.EncodeObjects(calls)
	}
	return delta
}

// removePrelude leaves in message only what clients must append to the prelude that they have.
func (e *StreamEncoder) removePrelude(message llm.Fields) {
	for name, sent := range e.prelude {
		whole := message.Remove(name)
		// Without its last byte, the sent string or list is a prefix of one that extends it.
		suffix, isExtended := bytes.CutPrefix(whole, sent[:len(sent)-1])
		switch {
		case bytes.Equal(whole, sent):
		case isExtended && (sent[0] == '"' || sent[0] == '['):
			if sent[0] == '[' {
				suffix = bytes.TrimPrefix(suffix, []byte(","))
			}
			message[name] = slices.Concat(sent[:1], suffix)
		default: // another provider has continued the answer, and must not be sent the first one's reasoning as its own
			delete(message, llm.StateMember)
		}
	}
}

// WriteError implements llm.StreamEncoder.
func (*StreamEncoder) WriteError(events *sse.Buffer, cause llm.Error) {
	events.AddEvent("", "", EncodeError(cause))
}
