package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/inflight"
	"github.com/holdfast/holdfast/job"
)

// storeTimeout bounds a write that must finish even if its caller has disconnected.
const storeTimeout = 30 * time.Second

// serveRequest runs request as a synchronous job, and responds with its answer.
func (g *Gateway) serveRequest(r *http.Request, request *modelRequest) (endpoint.Response, error) {
	timeout := endpoint.MaxWait
	if request.isStreamed {
		timeout = maxStreamDuration
	}
	// The deadline terminates the job if this process dies before it can cancel the job.
	request.job.Deadline = job.Duration(timeout + time.Minute)
	run, err := g.startJob(r.Context(), request)
	if err != nil {
		return endpoint.Response{}, err
	}
	g.callers.addCaller(run.Job.ID)
	if request.isStreamed {
		handler := func(w http.ResponseWriter, r *http.Request) { g.streamAnswer(w, r, request, run) }
		return endpoint.Response{Header: buildJobHeader(run.Job), Handler: http.HandlerFunc(handler)}, nil
	}

	waitCtx, cancel := g.jobWaiter.LimitWait(r.Context(), timeout)
	defer cancel()
	latest := g.jobWaiter.WaitForStored(waitCtx, run.WaitInProcess(waitCtx), timeout)
	latest, problem := g.finishWait(waitCtx, latest, timeout)
	var body json.RawMessage
	if problem == nil {
		body, problem = request.encodeAnswer(latest)
	}
	if problem != nil {
		// This drops any Retry-After, because a retry without an Idempotency-Key would run the stored job again.
		problem.Header = buildJobHeader(latest)
		return endpoint.Response{}, problem
	}
	return endpoint.Response{Status: http.StatusOK, Header: buildJobHeader(latest), Body: body}, nil
}

// startJob stores the job of request. It clears the job's input in request, so that the wait holds no large body.
func (g *Gateway) startJob(ctx context.Context, request *modelRequest) (*client.Run, error) {
	// The submit ignores a disconnect: an interrupted submit may still store the job, and nobody would cancel it.
	submitCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	run, err := g.client.Start(submitCtx, request.job)
	request.job.Input = nil
	endpoint.GetScope(ctx).ReleaseInputs()
	return run, err
}

// finishWait ends one request's wait for a job, whose latest known state is latest. It cancels the job if that is unfinished
// and no other request waits for it. waitCtx is the context of the wait, which had timeout.
// The problem is nil only if the returned job is done.
func (g *Gateway) finishWait(waitCtx context.Context, latest job.Job, timeout time.Duration) (job.Job, *endpoint.Problem) {
	otherCallerCount := g.callers.removeCaller(latest.ID)
	if latest.State.IsTerminal() {
		return latest, convertTerminalJob(latest)
	}
	if otherCallerCount > 0 {
		return latest, endpoint.Problemf(http.StatusServiceUnavailable, "unavailable",
			"this request stopped waiting, and the job continues for another request with the same Idempotency-Key")
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(waitCtx), storeTimeout)
	defer cancel()
	terminal, err := g.client.Cancel(ctx, latest.ID)
	switch {
	case errors.Is(err, client.ErrTerminal):
		return terminal, convertTerminalJob(terminal)
	case errors.Is(err, inflight.ErrOverloaded):
		// The job is terminal. No Retry-After is sent, because a retry without an Idempotency-Key would run it again.
		return latest, endpoint.Problemf(http.StatusServiceUnavailable, "overloaded",
			"%v: read the job with GET %s", err, endpoint.FormatJobPath(latest.ID))
	case err != nil:
		g.logger.Warn("Cancelling a synchronous job with no waiting caller failed", "job", latest.ID, "error", err)
		return latest, endpoint.NewProblem(err)
	case errors.Is(waitCtx.Err(), context.DeadlineExceeded):
		return latest, endpoint.Problemf(http.StatusGatewayTimeout, "timeout",
			"there was no result within %.0f minutes, so the job was cancelled", timeout.Minutes())
	}
	return latest, endpoint.Problemf(http.StatusServiceUnavailable, "unavailable",
		"the worker is shutting down or is disconnected from NATS, so the job was cancelled")
}

// convertTerminalJob returns the problem for a dead or cancelled job, and nil for a job that is done.
func convertTerminalJob(terminal job.Job) *endpoint.Problem {
	if terminal.State == job.Done {
		return nil
	}
	if terminal.State == job.Cancelled || terminal.Error == nil {
		return endpoint.Problemf(http.StatusConflict, "cancelled",
			"the job was cancelled: send the request again, with a new Idempotency-Key if it has one")
	}
	return endpoint.Problemf(getErrorStatus(terminal.Error.Type), string(terminal.Error.Type), "%s", terminal.Error.Message)
}

// getErrorStatus returns the HTTP status for a job that died with errorType.
func getErrorStatus(errorType job.ErrorType) int {
	switch errorType {
	case job.Rejected:
		return http.StatusBadRequest
	case job.Outage:
		return http.StatusServiceUnavailable
	case job.DeadlineExceeded:
		return http.StatusGatewayTimeout
	default:
		return http.StatusBadGateway
	}
}

// buildJobHeader returns the response headers that identify a job and its provider. Empty values are omitted.
func buildJobHeader(result job.Job) http.Header {
	header := http.Header{}
	for name, value := range map[string]string{
		"X-Holdfast-Job-Id":            result.ID,
		"X-Holdfast-Degradation-Level": string(result.Level),
		"X-Holdfast-Provider":          result.ProviderUsed,
	} {
		if value != "" {
			header.Set(name, value)
		}
	}
	return header
}
