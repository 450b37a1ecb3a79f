package httpapi

import (
	"bufio"
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// downloadReservationSize is the memory reserved for the rows that a download of a batch's results reads ahead.
const downloadReservationSize = 8 << 20

func (s *server) listBatches(r *http.Request) (endpoint.Response, error) {
	batches, err := s.Client.Batches(r.Context())
	return endpoint.RespondOK(map[string][]client.Batch{"batches": batches}, err)
}

// getBatchOrResults serves /batches/NAME and /batches/NAME/results.
func (s *server) getBatchOrResults(r *http.Request) (endpoint.Response, error) {
	ctx := r.Context()
	id := r.PathValue("id")
	if strings.HasSuffix(id, "/results") {
		if err := endpoint.GetScope(ctx).BatchDownload.Resize(ctx, downloadReservationSize); err != nil {
			return endpoint.Response{}, err
		}
	}
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}

	if !strings.Contains(id, "/") {
		return endpoint.RespondOK(s.Client.Batch(ctx, id))
	}
	name, _, err := parseAction(r, "results")
	handler := func(w http.ResponseWriter, r *http.Request) { s.writeBatchResults(w, r, name) }
	return endpoint.Response{Handler: http.HandlerFunc(handler)}, err
}

// writeBatchResults streams the results of the batch name as JSON Lines.
func (s *server) writeBatchResults(w http.ResponseWriter, r *http.Request, name string) {
	w.Header().Set("Content-Type", "application/jsonl")
	controller := http.NewResponseController(w)
	writer := bufio.NewWriterSize(w, 64<<10)
	hasReadRow := false
	err := s.Client.BatchResults(r.Context(), name, func(row job.Row, rowJob job.Job) error {
		hasReadRow = true
		if r.Method == http.MethodHead {
			return http.ErrBodyNotAllowed
		}
		// A batch has no size limit, so the write timeout applies to each line and not to the whole response.
		if err := controller.SetWriteDeadline(time.Now().Add(s.Timeouts.Transfer)); err != nil {
			return err
		}
		if err := jsonx.Write(writer, client.ResultOf(row, rowJob)); err != nil {
			return err
		}
		return writer.WriteByte('\n')
	})
	if err != nil && !hasReadRow {
		s.writeError(w, r, err)
		return
	}

	err = cmp.Or(err, writer.Flush())
	if err == nil || r.Method == http.MethodHead {
		return
	}
	if r.Context().Err() == nil {
		s.Logger.Warn("Download of batch results was interrupted", "batch", name, "error", err)
	}
	// The status may have been sent, so only an aborted connection tells the caller that lines are missing.
	panic(http.ErrAbortHandler)
}

// setBatchState serves /batches/NAME/pause, /resume and /cancel.
func (s *server) setBatchState(r *http.Request) (endpoint.Response, error) {
	name, action, err := parseAction(r, "pause", "resume", "cancel")
	if err != nil {
		return endpoint.Response{}, err
	}
	allowedNames := []string{"id"}
	if action == "resume" {
		allowedNames = append(allowedNames, "budget")
	}
	query := newQueryParser(r, allowedNames...)
	budget := query.parseUSD("budget")
	if query.err != nil {
		return endpoint.Response{}, query.err
	}

	switch action {
	case "pause":
		return endpoint.RespondOK(s.Client.PauseBatch(r.Context(), name))
	case "resume":
		return endpoint.RespondOK(s.Client.ResumeBatch(r.Context(), name, budget))
	default:
		return endpoint.RespondOK(s.Client.CancelBatch(r.Context(), name))
	}
}

func (s *server) deleteBatch(r *http.Request) (endpoint.Response, error) {
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}
	name := r.PathValue("id")
	err := s.Client.DeleteBatch(r.Context(), name)
	return endpoint.RespondOK(map[string]string{"deleted": name}, err)
}
