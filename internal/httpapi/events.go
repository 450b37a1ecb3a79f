package httpapi

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
)

// getJobOrEvents serves /jobs/ID and /jobs/ID/events. In an id that itself ends in "/events", that slash must be escaped.
func (s *server) getJobOrEvents(r *http.Request) (endpoint.Response, error) {
	id, hasSuffix := strings.CutSuffix(r.PathValue("id"), "/events")
	if !hasSuffix || !strings.HasSuffix(r.URL.EscapedPath(), "/events") {
		return s.getJob(r)
	}
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}
	id = cmp.Or(id, r.URL.Query().Get("id"))
	lastEventID := r.Header.Get("Last-Event-ID")
	if err := client.CheckEventID(lastEventID); err != nil {
		return endpoint.Response{}, err
	}
	_, err := s.Client.Get(r.Context(), id)
	handler := func(w http.ResponseWriter, r *http.Request) { s.writeJobEvents(w, r, id, lastEventID) }
	return endpoint.Response{Handler: http.HandlerFunc(handler)}, err
}

// writeJobEvents sends the events of the job id that follow lastEventID.
func (s *server) writeJobEvents(w http.ResponseWriter, r *http.Request, id, lastEventID string) {
	ctx, cancel := s.jobWaiter.LimitWait(r.Context(), 0)
	defer cancel()
	stream := endpoint.OpenEventStream(w, r)
	defer stream.Close()
	if stream.SendEvents((*sse.Buffer).AddKeepAlive) != nil || r.Method == http.MethodHead {
		return
	}

	for event, err := range s.Client.Events(ctx, id, lastEventID) {
		var data []byte
		if err == nil {
			data, err = encodeEventData(event)
		}
		if err == nil {
			err = stream.SendEvents(func(events *sse.Buffer) { events.AddEvent(string(event.Kind), event.ID, data) })
		}
		if err != nil {
			panic(http.ErrAbortHandler) // An aborted connection tells the client to resume.
		}
	}
}

func encodeEventData(event job.StreamEvent) ([]byte, error) {
	switch event.Kind {
	case job.StreamStep:
		return jsonx.Marshal(event.Step)
	case job.StreamDelta:
		return jsonx.Marshal(map[string]string{"text": event.Text})
	case job.StreamEnd:
		return jsonx.Marshal(event.Job)
	default:
		return []byte("{}"), nil
	}
}
