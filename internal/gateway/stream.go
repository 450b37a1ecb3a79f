package gateway

import (
	"errors"
	"iter"
	"net/http"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// maxStreamDuration replaces endpoint.MaxWait for a streamed response, which is how SDKs request their longest answers.
const maxStreamDuration = time.Hour

// errTextReplaced means that the text which a client has is no longer the beginning of the job's answer.
var errTextReplaced = endpoint.Problemf(http.StatusBadGateway, string(job.StreamInterrupted),
	"the answer was started again after a part of it had been sent: send the request again")

// answerStream is the streamed response to one request.
type answerStream struct {
	*endpoint.EventStream
	encoder llm.StreamEncoder
}

// streamAnswer responds with the answer of run while it is generated.
func (g *Gateway) streamAnswer(w http.ResponseWriter, r *http.Request, request *modelRequest, run *client.Run) {
	waitCtx, cancel := g.jobWaiter.LimitWait(r.Context(), maxStreamDuration)
	defer cancel()
	stream := answerStream{EventStream: endpoint.OpenEventStream(w, r), encoder: request.newStreamEncoder(llm.NewResult(run.Job, 0))}
	defer stream.Close()

	latest, err := stream.relayText(run.Events(waitCtx))
	if err != nil {
		latest = run.Job
	}
	latest, problem := g.finishWait(waitCtx, latest, maxStreamDuration)
	switch {
	case errors.Is(err, errTextReplaced):
		problem = errTextReplaced
	case err != nil && problem == nil: // the job is done, but its text has not been compared with what the client has
		problem = endpoint.Problemf(http.StatusServiceUnavailable, "unavailable",
			"the stream was interrupted: read the answer with GET %s", endpoint.FormatJobPath(latest.ID))
	}
	stream.sendEnd(llm.NewResult(latest, request.choiceCount), problem)
}

// relayText sends the start of the stream and the text in events. It returns the job in its terminal state.
func (s answerStream) relayText(events iter.Seq2[job.StreamEvent, error]) (terminal job.Job, err error) {
	if err := s.SendEvents(s.encoder.WriteStart); err != nil {
		return job.Job{}, err
	}
	for event, err := range events {
		switch {
		case err != nil:
		case event.Kind == job.StreamEnd:
			terminal = *event.Job
		case event.Kind == job.StreamReset:
			err = errTextReplaced
		case event.Kind == job.StreamDelta && !event.IsRemainder: // WriteEnd sends the remainder, after any reasoning
			err = s.sendDelta(event)
		}
		if err != nil {
			return job.Job{}, err
		}
	}
	return terminal, nil
}

func (s answerStream) sendDelta(delta job.StreamEvent) error {
	return s.SendEvents(func(events *sse.Buffer) {
		if delta.Prelude != nil {
			s.encoder.WritePrelude(events, llm.ParseExtras(delta.Prelude, 0))
		}
		s.encoder.WriteText(events, delta.Text)
	})
}

// sendEnd sends problem if that is not nil, and otherwise the rest of result.
func (s answerStream) sendEnd(result llm.Result, problem *endpoint.Problem) {
	_ = s.SendEvents(func(events *sse.Buffer) { // This fails only if the client has disconnected.
		if problem != nil {
			s.encoder.WriteError(events, convertProblem(problem))
		} else {
			s.encoder.WriteEnd(events, result)
		}
	})
}
