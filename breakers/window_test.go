package breakers

import (
	"container/heap"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

var epoch = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

// simulatedComponent returns the outcome and the latency of a call that starts at startOffset after epoch.
type simulatedComponent func(startOffset time.Duration) (outcome Outcome, latency time.Duration)

// trafficScenario is a constant rate of calls to a component, and the range of time in which it must open the breaker.
type trafficScenario struct {
	name           string
	settings       Settings
	callsPerSecond float64
	duration       time.Duration
	component      simulatedComponent
	// earliestTrip and latestTrip are offsets from epoch. A zero latestTrip means that the breaker must stay closed.
	earliestTrip, latestTrip time.Duration
}

type pendingCall struct {
	endOffset time.Duration
	call      Call
	outcome   Outcome
}

// pendingCallHeap implements heap.Interface, ordered by endOffset.
type pendingCallHeap []pendingCall

func (h pendingCallHeap) Len() int           { return len(h) }
func (h pendingCallHeap) Less(i, j int) bool { return h[i].endOffset < h[j].endOffset }
func (h pendingCallHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *pendingCallHeap) Push(element any)  { *h = append(*h, element.(pendingCall)) }
func (h *pendingCallHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// simulateTraffic returns the offset from epoch at which the scenario opens the breaker, if it does.
func (s trafficScenario) simulateTraffic() (tripOffset time.Duration, hasTripped bool) {
	window := NewWindow(s.settings)
	pending := &pendingCallHeap{}
	interval := time.Duration(float64(time.Second) / s.callsPerSecond)

	for offset := time.Duration(0); offset < s.duration || pending.Len() > 0; offset += interval {
		for pending.Len() > 0 && (*pending)[0].endOffset <= offset {
			finished := heap.Pop(pending).(pendingCall)
			shouldTrip := window.EndCall(finished.call, finished.outcome, epoch.Add(finished.endOffset))
			if shouldTrip {
				return finished.endOffset, true
			}
		}
		if offset < s.duration {
			outcome, latency := s.component(offset)
			call := window.StartCall(epoch.Add(offset))
			heap.Push(pending, pendingCall{endOffset: offset + latency, call: call, outcome: outcome})
		}
	}
	return 0, false
}

// newOutageAfterOneMinute returns a component whose calls succeed during the first minute, and fail after it.
func newOutageAfterOneMinute(successLatency, failureLatency time.Duration) simulatedComponent {
	return func(startOffset time.Duration) (Outcome, time.Duration) {
		if startOffset < time.Minute {
			return Healthy, successLatency
		}
		return Unhealthy, failureLatency
	}
}

func TestWindow_TripsOnlyOnOutage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	newFlakyComponent := func(failureRate float64, successLatency time.Duration) simulatedComponent {
		return func(time.Duration) (Outcome, time.Duration) {
			if random.Float64() < failureRate {
				return Unhealthy, time.Millisecond
			}
			return Healthy, successLatency
		}
	}
	alwaysFailing := newFlakyComponent(1, 0)

	scenarios := []trafficScenario{
		{
			name: "20% of calls fail", callsPerSecond: 1000, duration: 2 * time.Minute,
			component: newFlakyComponent(0.2, time.Millisecond),
		},
		{
			name: "errors return before successes", callsPerSecond: 500, duration: 2 * time.Minute,
			component: newFlakyComponent(0.2, 20*time.Second),
		},
		{
			name: "70% of calls fail", callsPerSecond: 100, duration: time.Minute,
			component: newFlakyComponent(0.7, time.Millisecond), latestTrip: time.Second,
		},
		{
			name: "outage after heavy traffic", callsPerSecond: 2000, duration: 2 * time.Minute,
			component:    newOutageAfterOneMinute(5*time.Millisecond, time.Millisecond),
			earliestTrip: time.Minute, latestTrip: time.Minute + 50*time.Millisecond,
		},
		{
			name: "outage while slow calls are in flight", callsPerSecond: 200, duration: 2 * time.Minute,
			component:    newOutageAfterOneMinute(20*time.Second, time.Millisecond),
			earliestTrip: time.Minute, latestTrip: time.Minute + time.Second,
		},
		{
			name: "outage of timeouts", callsPerSecond: 20, duration: 5 * time.Minute,
			component:    newOutageAfterOneMinute(time.Second, 2*time.Minute),
			earliestTrip: 3 * time.Minute, latestTrip: 3*time.Minute + time.Second,
		},
		{
			name: "outage in light traffic", callsPerSecond: 1, duration: 2 * time.Minute,
			component:    newOutageAfterOneMinute(time.Millisecond, time.Millisecond),
			earliestTrip: 64 * time.Second, latestTrip: 65 * time.Second,
		},
		{
			name: "five failures in ten seconds", callsPerSecond: 0.5, duration: 10 * time.Second,
			component: alwaysFailing, earliestTrip: 8 * time.Second, latestTrip: 9 * time.Second,
		},
		{name: "four failures", callsPerSecond: 1, duration: 4 * time.Second, component: alwaysFailing},
		{name: "five failures in a day", callsPerSecond: 5.0 / 86400, duration: 24 * time.Hour, component: alwaysFailing},
		{
			name: "threshold of 1", settings: Settings{Failures: 1}, callsPerSecond: 1, duration: time.Minute,
			component: alwaysFailing, latestTrip: time.Second,
		},
		{
			name: "threshold above the call count", settings: Settings{Failures: 1 << 40}, callsPerSecond: 1000, duration: time.Minute,
			component: alwaysFailing,
		},
		{
			name: "threshold of 5000", settings: Settings{Failures: 5000}, callsPerSecond: 1000, duration: time.Minute,
			component: alwaysFailing, earliestTrip: 4990 * time.Millisecond, latestTrip: 5010 * time.Millisecond,
		},
	}
	for _, scenario := range scenarios {
		tripOffset, hasTripped := scenario.simulateTraffic()
		assert.Equal(t, scenario.name+": breaker opened", hasTripped, scenario.latestTrip > 0)
		if hasTripped && (tripOffset < scenario.earliestTrip || tripOffset > scenario.latestTrip) {
			t.Errorf("%s: opened at %v, expected between %v and %v",
				scenario.name, tripOffset, scenario.earliestTrip, scenario.latestTrip)
		}
	}
}

// recordInstantCall counts a call that starts and ends at epoch, and reports whether the breaker should open.
func recordInstantCall(window *Window, outcome Outcome) bool {
	call := window.StartCall(epoch)
	return window.EndCall(call, outcome, epoch)
}

func TestWindow_IgnoresUnknownOutcomes(t *testing.T) {
	window := NewWindow(Settings{})
	shouldTrip := false
	for range 5 {
		for range 10 {
			recordInstantCall(window, Unknown)
		}
		shouldTrip = recordInstantCall(window, Unhealthy)
	}
	assert.Equal(t, "trip after 5 failures among 50 cancelled calls", shouldTrip, true)
}

func TestWindow_LateSuccessesDoNotHideOutage(t *testing.T) {
	window := NewWindow(Settings{})
	for range 500 {
		recordInstantCall(window, Healthy)
	}
	var slowCalls []Call
	for range 7 {
		slowCalls = append(slowCalls, window.StartCall(epoch))
	}

	failureCount := 0
	for {
		shouldTrip := recordInstantCall(window, Unhealthy)
		failureCount++
		if shouldTrip {
			break
		}
		if failureCount%5 == 0 && len(slowCalls) > 0 {
			window.EndCall(slowCalls[0], Healthy, epoch)
			slowCalls = slowCalls[1:]
		}
	}
	assert.Equal(t, "failures before the trip", failureCount, 21)
}

const startupSlotCount = 8

// simulateOrderedStartup reports whether a new window trips within 100 calls that end in the order of their start, 20% as failures.
func simulateOrderedStartup(random *rand.Rand) bool {
	window := NewWindow(Settings{})
	now := epoch
	var inFlight []Call
	for range 100 {
		for len(inFlight) < startupSlotCount {
			inFlight = append(inFlight, window.StartCall(now))
		}
		now = now.Add(time.Millisecond)
		outcome := Healthy
		if random.IntN(5) == 0 {
			outcome = Unhealthy
		}
		shouldTrip := window.EndCall(inFlight[0], outcome, now)
		if shouldTrip {
			return true
		}
		inFlight = inFlight[1:]
	}
	return false
}

// simulateFastFailingStartup reports whether a new window trips while its slots fill, if 20% of calls fail before any succeeds.
func simulateFastFailingStartup(random *rand.Rand) bool {
	window := NewWindow(Settings{})
	for inFlightCount := 0; inFlightCount < startupSlotCount; {
		call := window.StartCall(epoch)
		if random.IntN(5) > 0 {
			inFlightCount++
			continue
		}
		shouldTrip := window.EndCall(call, Unhealthy, epoch)
		if shouldTrip {
			return true
		}
	}
	return false
}

func TestWindow_RandomFailuresRarelyTripAtStartup(t *testing.T) {
	const trialCount = 2000
	random := rand.New(rand.NewPCG(1, 0))
	tripCount := 0
	for range trialCount {
		for _, simulateStartup := range []func(*rand.Rand) bool{simulateOrderedStartup, simulateFastFailingStartup} {
			hasTripped := simulateStartup(random)
			if hasTripped {
				tripCount++
			}
		}
	}

	t.Logf("%d trips in %d trials", tripCount, trialCount)
	if tripCount > trialCount/200 {
		t.Errorf("a 20%% failure rate caused %d trips in %d trials, expected at most %d", tripCount, trialCount, trialCount/200)
	}
}
