package llm

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// Extras holds what a provider's reply has beyond an answer's text and tool calls. Apart from Annotations,
// only a client of the same API receives it.
type Extras struct {
	API API `json:"api"`
	// Origin is a result of ComputeOrigin.
	Origin string `json:"origin,omitzero"`
	// Reply, Choice and Message hold the unknown members at each level of the reply.
	Reply   Fields `json:"reply,omitzero"`
	Choice  Fields `json:"choice,omitzero"`
	Message Fields `json:"message,omitzero"`
	// Items holds Anthropic's content blocks, or the output items of the Responses API that are not text or function calls.
	// It is nil if there are only plain text and function calls.
	Items []json.RawMessage `json:"items,omitzero"`
	// Annotations is the list of citations, in the form of the chat API.
	Annotations json.RawMessage `json:"annotations,omitzero"`
}

// SelectFor returns what a client of api receives of e.
func (e Extras) SelectFor(api API) Extras {
	if e.API == api {
		return e
	}
	return Extras{Annotations: e.Annotations}
}

func (e Extras) isEmpty() bool {
	return len(e.Reply)+len(e.Choice)+len(e.Message)+len(e.Items)+len(e.Annotations) == 0
}

// encodeExtras returns the list of each answer's Extras, or nil if all are empty.
func encodeExtras(answers []Answer) (json.RawMessage, *job.Failure) {
	// maxExtrasBytes keeps a job's record within the smallest usual limit on a NATS message.
	const maxExtrasBytes = 512 << 10

	extras := make([]Extras, len(answers))
	isEmpty := true
	for i, answer := range answers {
		extras[i] = answer.Extras
		isEmpty = isEmpty && answer.Extras.isEmpty()
	}
	if isEmpty {
		return nil, nil
	}

	encoded, err := jsonx.Marshal(extras)
	switch {
	case err != nil:
		return nil, NewBadReplyFailure(err.Error())
	case len(encoded) > maxExtrasBytes: // another model would be paid for an equally large reply
		const format = "the reply has %d bytes besides its text and tool calls, such as images or logprobs, over the limit of 512 KiB"
		return nil, &job.Failure{Verdict: job.Reject, Message: fmt.Sprintf(format, len(encoded))}
	}
	return encoded, nil
}

// ParseExtras returns the Extras at index in a list that a Reply had, or zero if there is none.
func ParseExtras(encoded json.RawMessage, index int) Extras {
	var extras []Extras
	if encoded == nil || jsonx.Unmarshal(encoded, &extras) != nil || index >= len(extras) {
		return Extras{}
	}
	return extras[index]
}

// Result is what a client of a model API is told about a job.
type Result struct {
	// ID is the job's id, and Model its pipeline.
	ID, Model string
	CreatedAt time.Time
	Usage     job.Usage
	// Answers is empty unless the job is done.
	Answers []Answer
}

// NewResult returns the Result for a job whose request asked for choiceCount answers.
// An output that is a list of any other length becomes one answer, as JSON text.
func NewResult(source job.Job, choiceCount int) Result {
	result := Result{ID: source.ID, Model: source.Pipeline, CreatedAt: source.CreatedAt, Usage: source.Usage}
	if source.State != job.Done {
		return result
	}

	output := gjson.ParseBytes(source.Output)
	outputs := []gjson.Result{output}
	if choiceCount > 1 && output.IsArray() && output.Get("#").Int() == int64(choiceCount) {
		outputs = output.Array()
	}
	for i, output := range outputs {
		answer := ParseAnswer(output)
		answer.Extras = ParseExtras(source.Extras, i)
		result.Answers = append(result.Answers, answer)
	}
	return result
}

// StreamEncoder writes the events of one streamed reply to a client.
type StreamEncoder interface {
	// WriteStart writes the events that precede the answer.
	WriteStart(events *sse.Buffer)
	// WritePrelude writes what the provider sent before its first text, such as its reasoning. It precedes WriteText.
	WritePrelude(events *sse.Buffer, prelude Extras)
	// WriteText writes the next part of the first answer's text.
	WriteText(events *sse.Buffer, text string)
	// WriteEnd writes whatever result has beyond the text that was written, which is a prefix of its first answer's.
	WriteEnd(events *sse.Buffer, result Result)
	// WriteError ends the stream with the API's error event.
	WriteError(events *sse.Buffer, cause Error)
}

// Error is the cause of a failed request, as a client of a model API is told it.
type Error struct {
	// Status is the HTTP status of an unstreamed response.
	Status int
	// Code is Holdfast's name for the cause, such as "all_providers_failed".
	Code    string
	Message string
}
