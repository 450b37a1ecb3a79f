package admission

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// This file holds the fixtures of the package's tests. Every test runs in a synctest bubble, so its times are exact.

const (
	failureThreshold = 3
	cooldown         = 30 * time.Second
	lease            = 9 * time.Second
	// pauseProbeInterval is the value of getPauseProbeInterval for these settings.
	pauseProbeInterval = 2 * cooldown
)

var errStoreUnavailable = errors.New("the state store is unavailable")

var (
	successResult = Result{Outcome: breakers.Healthy}
	failureResult = Result{Outcome: breakers.Unhealthy, Failure: &job.Failure{Message: "status 503", Status: 503}}
	timeoutResult = Result{Outcome: breakers.Unhealthy, Failure: &job.Failure{Message: "timeout", TimedOut: true}}
)

// newThrottledResult returns the result of a rate-limit reply that requests a delay of retryAfter.
func newThrottledResult(retryAfter time.Duration) Result {
	return Result{Outcome: breakers.Healthy, Failure: &job.Failure{Verdict: job.Throttled, Status: 429, Wait: retryAfter}}
}

// memoryStore holds the shared value of one component as JSON, and passes each change to every subscriber.
type memoryStore[T any] struct {
	mu          sync.Mutex
	encoded     []byte
	revision    uint64
	subscribers []func(T, uint64)
}

// decodeValue requires s.mu.
func (s *memoryStore[T]) decodeValue() (value T) {
	if s.encoded == nil {
		return value
	}
	if err := json.Unmarshal(s.encoded, &value); err != nil {
		panic(err)
	}
	return value
}

func (s *memoryStore[T]) getValue() T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.decodeValue()
}

func (s *memoryStore[T]) updateValue(change func(*T) bool) (T, uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	value := s.decodeValue()
	isChanged := change(&value)
	if !isChanged {
		return s.decodeValue(), s.revision, nil
	}

	encoded, err := json.Marshal(value)
	if err != nil {
		return value, 0, err
	}
	s.encoded = encoded
	s.revision++
	for _, subscriber := range s.subscribers {
		subscriber(s.decodeValue(), s.revision)
	}
	return value, s.revision, nil
}

// addSubscriber passes the current value and every later one to apply, while worker is connected.
func (s *memoryStore[T]) addSubscriber(worker *testWorker, apply func(T, uint64)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	apply(s.decodeValue(), s.revision)
	s.subscribers = append(s.subscribers, func(value T, revision uint64) {
		if !worker.isDisconnected.Load() {
			apply(value, revision)
		}
	})
}

// storeConnection is one worker's StateStore. It applies that worker's simulated faults.
type storeConnection[T any] struct {
	store  *memoryStore[T]
	worker *testWorker
}

func (c storeConnection[T]) Update(_ context.Context, _ string, change func(*T) bool) (value T, revision uint64, err error) {
	c.worker.updateCount.Add(1)
	time.Sleep(c.worker.storeLatency)
	if c.worker.isDisconnected.Load() {
		return value, 0, errStoreUnavailable
	}
	return c.store.updateValue(change)
}

// testFleet is the state that the workers of one test share for one component.
type testFleet struct {
	t         *testing.T
	settings  Settings
	breakers  memoryStore[breakers.Status]
	throttles memoryStore[ratelimit.Throttle]
	shares    memoryStore[ratelimit.Shares]

	workerCount int
}

// runWithFleet runs test in a synctest bubble. test may change fleet.settings before it starts a worker.
func runWithFleet(t *testing.T, test func(t *testing.T, fleet *testFleet)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		settings := Settings{
			Breaker: breakers.Settings{Failures: failureThreshold, Cooldown: cooldown},
			Retry:   policy.Retry{Attempts: 3, MinWait: time.Second, MaxWait: 8 * time.Second},
		}
		test(t, &testFleet{t: t, settings: settings})
	})
}

// testWorker is a controller whose background loops run until stopLoops is called or the test ends.
type testWorker struct {
	*Controller
	t         *testing.T
	id        string
	stopLoops func()

	storeLatency   time.Duration
	isDisconnected atomic.Bool

	updateCount            atomic.Int32
	usageNotificationCount atomic.Int32
	// transitions lists the states passed to OnBreakerTransition. The breaker store's mutex serialises the appends.
	transitions []breakers.State
}

func (f *testFleet) startWorker() *testWorker {
	f.workerCount++
	worker := &testWorker{t: f.t, id: fmt.Sprintf("worker-%d", f.workerCount)}
	worker.Controller = New("model", f.settings, SharedState{
		Breakers:             storeConnection[breakers.Status]{store: &f.breakers, worker: worker},
		Throttles:            storeConnection[ratelimit.Throttle]{store: &f.throttles, worker: worker},
		Shares:               storeConnection[ratelimit.Shares]{store: &f.shares, worker: worker},
		WorkerID:             worker.id,
		Lease:                lease,
		Log:                  slog.New(slog.DiscardHandler),
		OnAvailabilityChange: func() {},
		OnUsage:              func() { worker.usageNotificationCount.Add(1) },
		OnBreakerTransition:  func(_ string, state breakers.State) { worker.transitions = append(worker.transitions, state) },
	})
	f.breakers.addSubscriber(worker, worker.ApplyStatus)
	f.throttles.addSubscriber(worker, worker.ApplyThrottle)
	f.shares.addSubscriber(worker, worker.ApplyShares)

	ctx, cancel := context.WithCancel(f.t.Context())
	var loops sync.WaitGroup
	loops.Go(func() { worker.RunProbes(ctx) })
	loops.Go(func() { worker.MaintainShare(ctx) })
	worker.stopLoops = func() {
		cancel()
		loops.Wait()
	}
	f.t.Cleanup(worker.stopLoops)
	synctest.Wait()
	return worker
}

// updateStatus changes the stored status, as an operator's command would.
func (f *testFleet) updateStatus(change func(*breakers.Status) bool) {
	_, _, err := f.breakers.updateValue(change)
	assert.NoError(f.t, err)
}

func (f *testFleet) assertStoredState(description string, expected breakers.State) {
	f.t.Helper()
	assert.Equal(f.t, description, f.breakers.getValue().At(time.Now()).State, expected)
}

// advanceTime moves the bubble's clock, and waits until every goroutine has reacted.
func advanceTime(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// getSnapshot returns the availability for a job that has failed on the component before.
func (w *testWorker) getSnapshot() Snapshot { return w.GetAvailability(time.Now(), Demand{}) }

// tryAcquire returns a permit, or nil and the reason for the refusal.
func (w *testWorker) tryAcquire(demand Demand) (*Permit, policy.Availability) {
	return w.Acquire(w.t.Context(), ratelimit.Estimate{}, demand, time.Now())
}

// acquirePermit stops the test if the controller refuses the call.
func (w *testWorker) acquirePermit() *Permit {
	w.t.Helper()
	permit, refusal := w.tryAcquire(Demand{})
	if permit == nil {
		w.t.Fatalf("%s refused a call with %+v, expected a permit", w.id, refusal)
	}
	return permit
}

// assertRefusal checks that Acquire refuses a call. A zero time in expected must be zero in the refusal.
func (w *testWorker) assertRefusal(description string, expected policy.Availability) {
	w.t.Helper()
	permit, actual := w.tryAcquire(Demand{})
	if permit != nil {
		w.t.Fatalf("%s: %s granted a permit, expected the refusal %+v", description, w.id, expected)
	}
	assert.DeepEqual(w.t, description, actual, expected)
}

// releasePermit reports whether the breaker is open afterwards.
func (w *testWorker) releasePermit(permit *Permit, result Result) bool {
	return permit.Release(w.t.Context(), result, time.Now())
}

// makeCalls makes callCount consecutive calls that end instantly with result. It reports whether the breaker is open afterwards.
func (w *testWorker) makeCalls(callCount int, result Result) (isOpen bool) {
	w.t.Helper()
	for range callCount {
		isOpen = w.releasePermit(w.acquirePermit(), result)
	}
	return isOpen
}

// acquireConcurrently calls Acquire on all workers at once. storeLatency makes each start its claim before any has stored one.
func acquireConcurrently(workers []*testWorker) (permits []*Permit, refusals []policy.AvailabilityState) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, worker := range workers {
		worker.storeLatency = time.Millisecond
		calls.Go(func() {
			permit, refusal := worker.tryAcquire(Demand{})
			mu.Lock()
			defer mu.Unlock()
			if permit != nil {
				permits = append(permits, permit)
			} else {
				refusals = append(refusals, refusal.State)
			}
		})
	}
	calls.Wait()
	return permits, refusals
}

// fakeProber answers the synthetic probes of all workers, and records them.
type fakeProber struct {
	mu       sync.Mutex
	result   Result
	latency  time.Duration
	requests []ProbeRequest
}

// enableSyntheticProbes gives the workers that start later a prober that returns result after latency.
func (f *testFleet) enableSyntheticProbes(result Result, latency time.Duration) *fakeProber {
	prober := &fakeProber{result: result, latency: latency}
	f.settings.SendProbe = prober.sendProbe
	return prober
}

// sendProbe returns timeoutResult if the latency exceeds request.Timeout.
func (p *fakeProber) sendProbe(ctx context.Context, request ProbeRequest) Result {
	p.mu.Lock()
	p.requests = append(p.requests, request)
	result := p.result
	latency := p.latency
	p.mu.Unlock()

	isCompleted := timeutil.Sleep(ctx, min(latency, request.Timeout))
	switch {
	case !isCompleted:
		return Result{}
	case latency > request.Timeout:
		return timeoutResult
	default:
		return result
	}
}

func (p *fakeProber) setResponse(result Result, latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.result = result
	p.latency = latency
}

func (p *fakeProber) listRequests() []ProbeRequest {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.requests)
}

func (p *fakeProber) countRequests() int { return len(p.listRequests()) }
