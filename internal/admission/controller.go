// Package admission decides whether a call to a component may start, according to the component's circuit breaker,
// its rate limits and its concurrency limit.
//
// Each worker has one Controller per component. A caller obtains a Permit from Controller.Acquire, makes the call, and
// reports the result with Permit.Release. An ordinary call does no I/O here: a controller writes to a StateStore only
// when the state that all workers share changes, and learns of the other workers' changes through its Apply methods.
//
// A trip is the decision to open the breaker. A pause is the period after a rate-limit reply in which no call starts.
// A probe is one call that tests whether an open breaker can close or a pause can end. It is either a job's call or
// a synthetic probe, which is a minimal request that belongs to no job. A share is one worker's part of a concurrency limit.
package admission

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/internal/ratelimit"
	"github.com/holdfast/holdfast/policy"
)

// Unlimited is the number of available permits of a component to which no limit applies.
const Unlimited = ratelimit.Unlimited

// stateUpdateTimeout bounds each call of StateStore.Update.
const stateUpdateTimeout = 3 * time.Second

// StateStore holds one value of type T for each component, shared by all workers.
type StateStore[T any] interface {
	// Update applies change to the value called name by compare-and-set, so it may call change more than once.
	// change reports whether it modified the value. Update returns the resulting value and its revision in either case.
	Update(ctx context.Context, name string, change func(*T) bool) (T, uint64, error)
}

// SharedState is what all controllers of one worker have in common.
type SharedState struct {
	Breakers  StateStore[breakers.Status]
	Throttles StateStore[ratelimit.Throttle]
	Shares    StateStore[ratelimit.Shares]
	WorkerID  string
	// Lease is how long a probe or a share stays assigned to a worker that has stopped renewing it.
	Lease time.Duration
	Log   *slog.Logger
	// OnAvailabilityChange is called when a controller may have more permits available than before. It must not block.
	OnAvailabilityChange func()
	// OnUsage is called when a controller has a UsageDelta that the other workers need immediately. It must not block.
	OnUsage func()
	// OnBreakerTransition, unless nil, is called for each change of a breaker's state by any worker. It must not block.
	OnBreakerTransition func(name string, to breakers.State)
}

// Settings are the settings of one Controller.
type Settings struct {
	Breaker breakers.Settings
	// Retry determines the length of a pause when a rate-limit reply specifies none.
	Retry policy.Retry
	// RPM, TPM and Concurrency limit the requests per minute, the tokens per minute and the calls in flight,
	// summed over all workers. Zero means no limit.
	RPM, TPM, Concurrency int
	// SendProbe sends a synthetic probe, and returns the zero Result if it sent nothing.
	// If SendProbe is nil, only jobs serve as probes.
	SendProbe func(ctx context.Context, probe ProbeRequest) Result
}

// Controller admits one worker's calls to one component. It is safe for concurrent use.
type Controller struct {
	name     string
	settings Settings
	shared   SharedState

	// mu guards the fields below.
	mu            sync.Mutex
	inFlightCount int
	lastSuccessAt time.Time

	status         breakers.Status
	statusRevision uint64
	// window counts this worker's calls since the breaker entered windowGeneration.
	window           *breakers.Window
	windowGeneration uint64
	// pendingTransitionCount is the number of breaker transitions that this worker is storing. No call starts meanwhile.
	pendingTransitionCount int
	// firstFailureStreak counts the latest consecutive failures that were each the first failure of their job.
	firstFailureStreak int
	probes             probeState

	pacer            *ratelimit.Pacer
	throttleRevision uint64
	// publishedUsage is the total that TakeUsageDelta last returned.
	publishedUsage ratelimit.UsageCounters
	share          shareState

	// rampStart is when the component last recovered, and rampSuccessCount the number of successful calls since then.
	rampStart        time.Time
	rampSuccessCount int
}

// New returns a controller for the component called name. Its breaker is closed until ApplyStatus says otherwise.
func New(name string, settings Settings, shared SharedState) *Controller {
	settings.Breaker = settings.Breaker.WithDefaults()
	return &Controller{
		name:     name,
		settings: settings,
		shared:   shared,
		window:   breakers.NewWindow(settings.Breaker),
		probes:   probeState{rescheduleRequests: make(signal, 1)},
		pacer:    ratelimit.NewPacer(settings.RPM, settings.TPM, time.Now()),
		share:    shareState{adjustRequests: make(signal, 1)},
	}
}

// updateSharedState applies change to the controller's value in stateStore, and passes the resulting value to apply.
// It logs an error as well as returning it. Cancelling ctx does not interrupt it, so that a shutdown still releases probes and shares.
func updateSharedState[T any](
	ctx context.Context, c *Controller, stateStore StateStore[T], change func(*T) bool, apply func(T, uint64),
) (T, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stateUpdateTimeout)
	defer cancel()

	value, revision, err := stateStore.Update(ctx, c.name, change)
	if err != nil {
		c.shared.Log.Warn("cannot store the shared state of a component", "component", c.name, "error", err)
		return value, err
	}
	apply(value, revision)
	return value, nil
}

// signal is a channel with capacity 1 that requests another iteration of a loop. Repeated requests are coalesced.
type signal chan struct{}

func (s signal) notifyLoop() {
	select {
	case s <- struct{}{}:
	default:
	}
}
