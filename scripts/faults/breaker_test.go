//go:build linux

package faults

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// getBreaker returns the breaker of the system's only component.
func (s *system) getBreaker() client.Circuit {
	s.t.Helper()
	circuits, err := s.client.Circuits(newTimeoutContext(s.t))
	assert.NoError(s.t, err)
	if len(circuits) != 1 {
		s.t.Fatalf("expected 1 breaker, actual %v", circuits)
	}
	return circuits[0]
}

// waitUntilBreakerOpens polls at a fixed short interval, because its callers measure how long it takes.
func (s *system) waitUntilBreakerOpens() (breaker client.Circuit) {
	s.t.Helper()
	assert.NoError(s.t, proc.Poll(newTimeoutContext(s.t), pollInterval, func() error {
		breaker = s.getBreaker()
		if breaker.State == breakers.Closed {
			return fmt.Errorf("the breaker is closed, with %d failures", breaker.FailureCount)
		}
		return nil
	}))
	return breaker
}

// The provider fails 20% of its first calls at random, and every call after those.
func TestBreaker_OpensOnOutageButNotOnRandomFailures(t *testing.T) {
	t.Parallel()
	callsBeforeOutage := selectByForm(1500, 20_000)
	random := newSeededRandom(t)
	var mu sync.Mutex
	var callCount, randomFailureCount int
	var firstCallTime, outageStart time.Time
	api := startProvider(t, func(string, int) fake.Reply {
		mu.Lock()
		defer mu.Unlock()
		callCount++
		switch callCount {
		case 1:
			firstCallTime = time.Now()
		case callsBeforeOutage + 1:
			outageStart = time.Now()
		}

		if callCount > callsBeforeOutage {
			return newUnavailableReply()
		}
		if random.IntN(5) == 0 {
			randomFailureCount++
			return newUnavailableReply()
		}
		return fake.Reply{Delay: 20 * time.Millisecond}
	})

	// With this cooldown, the breaker opens only once, and no call follows.
	s, _ := startThreeWorkers(t, api.formatConfig("breaker: {cooldown: 1h}"))
	s.submitJobs(newNames("job", callsBeforeOutage+1000)...)
	s.waitUntilBreakerOpens()

	mu.Lock()
	defer mu.Unlock()
	if outageStart.IsZero() {
		t.Fatalf("the breaker opened before the outage, after %d random failures in %d calls", randomFailureCount, callCount)
	}
	openDelay := measureElapsed(outageStart)
	callsPerSecond := float64(callsBeforeOutage) / outageStart.Sub(firstCallTime).Seconds()
	t.Logf("closed through %d failures in %d calls, at %.0f a second; open %s and %d calls into a total outage",
		randomFailureCount, callsBeforeOutage, callsPerSecond, openDelay, callCount-callsBeforeOutage)
	assertDurationAtMost(t, "time to open", openDelay, time.Second)
}

func TestBreaker_OpensOnlyOnFiveFailuresWithinWindow(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct {
		window          string
		failureInterval time.Duration
		isOpenExpected  bool
	}{
		"within":  {window: "60s", failureInterval: selectByForm(100*time.Millisecond, 2*time.Second), isOpenExpected: true},
		"outside": {window: selectByForm("1s", "5s"), failureInterval: selectByForm(400*time.Millisecond, 2*time.Second)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := startProvider(t, func(name string, _ int) fake.Reply {
				if name == "healthy" {
					return fake.Reply{}
				}
				return newUnavailableReply()
			})
			// Each worker counts its own failures, so one worker must see all five.
			config := api.formatConfig("retry: {attempts: 1}\n    breaker: {cooldown: 1h, window: " + testCase.window + "}")
			s := startSystem(t, externalServer, smallConcurrency, config)

			start := time.Now()
			for i, id := range newNames("job", 5) {
				assert.Equal(t, fmt.Sprintf("breaker state after %d failures", i), s.getBreaker().State, breakers.Closed)
				s.submitJobs(id)
				api.waitForCalls(i + 1)
				time.Sleep(testCase.failureInterval)
			}
			if testCase.isOpenExpected {
				breaker := s.waitUntilBreakerOpens()
				t.Logf("five failures opened the breaker, %s after the first", breaker.Since.Sub(start).Round(time.Millisecond))
				return
			}

			s.submitJobs("healthy")
			records := s.verifyExactlyOnce().records
			api.requireDone(records["healthy"])
			requireDead(t, records["job-4"], job.AllProvidersFailed)
			assert.Equal(t, "breaker state after 5 failures", s.getBreaker().State, breakers.Closed)
		})
	}
}
