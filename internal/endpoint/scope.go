package endpoint

import (
	"context"
	"net/http"
	"time"

	"github.com/holdfast/holdfast/internal/inflight"
)

// MemoryLimiter bounds the memory of one server's requests, with one pool for each reservation of a Scope.
//
// The pools cannot deadlock. A request waits for requestBodies before jobInputs, and for either before responseBodies.
// One that holds a reservation in responseBodies waits for no other pool, and one in a remaining pool only for responseBodies.
type MemoryLimiter struct {
	requestBodies, responseBodies, jobInputs, listPages, batchDownloads *inflight.Pool

	transferTimeout time.Duration
}

// NewMemoryLimiter returns a limiter with empty pools. queueTimeout bounds the wait for a reservation,
// and transferTimeout bounds reading a body after that wait.
func NewMemoryLimiter(queueTimeout, transferTimeout time.Duration) *MemoryLimiter {
	return &MemoryLimiter{
		requestBodies:   inflight.NewPool(queueTimeout),
		responseBodies:  inflight.NewPool(queueTimeout),
		jobInputs:       inflight.NewPool(queueTimeout),
		listPages:       inflight.NewPool(queueTimeout),
		batchDownloads:  inflight.NewPool(queueTimeout),
		transferTimeout: transferTimeout,
	}
}

// Scope holds the memory reservations of one request until its response is written. Each starts at zero bytes.
type Scope struct {
	// RequestBody is resized by ReadBody. An endpoint releases it before it waits for a job.
	RequestBody *inflight.Reservation
	// ListPage covers one page of a list of jobs or of dead letters.
	ListPage *inflight.Reservation
	// BatchDownload covers the rows that a download of a batch's results reads ahead.
	BatchDownload *inflight.Reservation
	// responseBody is resized by the store, which finds it in the request's context, for each large job that it reads.
	responseBody *inflight.Reservation
	// jobInput covers the input that ReadJobWithInput returns.
	jobInput *inflight.Reservation

	controller      *http.ResponseController
	transferTimeout time.Duration
}

type scopeKey struct{}

// OpenScope returns a copy of r that has a new Scope in its context. The caller must call Scope.Release.
func (l *MemoryLimiter) OpenScope(w http.ResponseWriter, r *http.Request) (*http.Request, *Scope) {
	scope := &Scope{
		RequestBody:     l.requestBodies.NewReservation(),
		ListPage:        l.listPages.NewReservation(),
		BatchDownload:   l.batchDownloads.NewReservation(),
		responseBody:    l.responseBodies.NewReservation(),
		jobInput:        l.jobInputs.NewReservation(),
		controller:      http.NewResponseController(w),
		transferTimeout: l.transferTimeout,
	}
	ctx := context.WithValue(r.Context(), scopeKey{}, scope)
	return r.WithContext(inflight.NewContext(ctx, scope.responseBody)), scope
}

// GetScope returns the Scope that OpenScope put in ctx. It panics if there is none.
func GetScope(ctx context.Context) *Scope { return ctx.Value(scopeKey{}).(*Scope) }

// ReleaseInputs releases the reservations for the request's body and for the inputs of jobs that it has read.
func (s *Scope) ReleaseInputs() {
	s.RequestBody.Release()
	s.jobInput.Release()
}

// Release releases every reservation of s.
func (s *Scope) Release() {
	s.ReleaseInputs()
	s.responseBody.Release()
	s.ListPage.Release()
	s.BatchDownload.Release()
}
