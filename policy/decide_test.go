package policy

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

var (
	testTime = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)
	llmRetry = Retry{Attempts: 3, MinWait: 2 * time.Second, MaxWait: 30 * time.Second}

	transient     = job.Failure{Verdict: job.Retry, Unhealthy: true, Message: "503"}
	unauthorized  = job.Failure{Verdict: job.Fallback, Unhealthy: true, Message: "401"}
	invalidOutput = job.Failure{Verdict: job.Repair, Message: "not JSON"}
	rejected      = job.Failure{Verdict: job.Reject, Message: "422"}
	throttled     = job.Failure{Verdict: job.Throttled, Message: "429"}
)

// newCandidate returns a ready candidate that had the given failures at testTime.
func newCandidate(name string, failures ...job.Failure) Candidate {
	return newCandidateFailedAt(name, testTime, failures...)
}

func newCandidateFailedAt(name string, failedAt time.Time, failures ...job.Failure) Candidate {
	candidate := Candidate{Attempt: record.AttemptState{Component: name}, Retry: llmRetry}
	for _, failure := range failures {
		candidate.Attempt = RecordFailure(candidate.Attempt, llmRetry, FailedCall{Failure: &failure}, failedAt, 0)
	}
	return candidate
}

// newUnavailableCandidate returns a candidate that has been in state for a minute, and stays in it for remaining.
func newUnavailableCandidate(name string, state AvailabilityState, remaining time.Duration) Candidate {
	candidate := newCandidate(name)
	candidate.Availability = Availability{State: state, Since: testTime.Add(-time.Minute), Until: testTime.Add(remaining)}
	return candidate
}

func withRetryAfter(failure job.Failure, wait time.Duration) job.Failure {
	failure.Wait = wait
	return failure
}

// formatDecision returns decision in the form of the expected values in TestDecide_ChoosesAction.
func formatDecision(decision Decision, input DecisionInput) string {
	switch decision.Action {
	case Call:
		return "call " + input.Candidates[decision.Candidate].Attempt.Component
	case Wait:
		if len(decision.Wait.For) > 0 {
			return "wait for " + strings.Join(decision.Wait.For, " ")
		}
		return "wait " + decision.Wait.Until.Sub(testTime).Round(time.Second).String()
	case Skip:
		return "skip"
	default:
		return "dead " + string(decision.Error.Type)
	}
}

func TestDecide_ChoosesAction(t *testing.T) {
	var (
		ready          = newCandidate("a")
		failedOnce     = newCandidate("a", transient)
		exhausted      = newCandidate("a", transient, transient, transient)
		longRetryAfter = newCandidate("a", withRetryAfter(transient, time.Hour))
		oftenThrottled = newCandidate("a", throttled, throttled, throttled)
		down           = newUnavailableCandidate("a", Down, 0)
		shortPause     = newUnavailableCandidate("a", Paused, time.Second)
		fallback       = newCandidate("b")
		downFallback   = newUnavailableCandidate("b", Down, 0)
	)
	for name, test := range map[string]struct {
		// rules is nil for a required step with a MaxWait of one day.
		rules    *Rules
		deadline time.Duration
		chain    []Candidate
		expected string
	}{
		"first choice":   {chain: []Candidate{ready, fallback}, expected: "call a"},
		"first backoff":  {chain: []Candidate{failedOnce, fallback}, expected: "wait 2s"},
		"second backoff": {chain: []Candidate{newCandidate("a", transient, transient)}, expected: "wait 4s"},
		"backoff elapsed": {
			chain: []Candidate{newCandidateFailedAt("a", testTime.Add(-time.Minute), transient), fallback}, expected: "call a",
		},
		"Retry-After overrides the backoff": {
			chain: []Candidate{newCandidate("a", withRetryAfter(transient, 20*time.Second)), fallback}, expected: "wait 20s",
		},
		"long Retry-After with a fallback":    {chain: []Candidate{longRetryAfter, fallback}, expected: "call b"},
		"long Retry-After without a fallback": {chain: []Candidate{longRetryAfter}, expected: "wait 1h0m0s"},
		"Retry-After longer than max_wait": {
			rules: &Rules{MaxWait: time.Minute}, chain: []Candidate{longRetryAfter}, expected: "wait 1m0s",
		},

		"attempts exhausted": {chain: []Candidate{exhausted, fallback}, expected: "call b"},
		"all exhausted": {
			chain: []Candidate{exhausted, newCandidate("b", unauthorized)}, expected: "dead all_providers_failed",
		},
		"all exhausted, optional": {rules: &Rules{Optional: true}, chain: []Candidate{exhausted}, expected: "skip"},
		"fallback has no backoff": {chain: []Candidate{newCandidate("a", unauthorized), fallback}, expected: "call b"},
		"reject has no fallback":  {chain: []Candidate{newCandidate("a", rejected), fallback}, expected: "dead rejected"},
		"repair has no backoff":   {chain: []Candidate{newCandidate("a", invalidOutput, invalidOutput), fallback}, expected: "call a"},
		"repairs exhausted": {
			chain: []Candidate{newCandidate("a", invalidOutput, invalidOutput, invalidOutput)}, expected: "dead output_validation",
		},

		"open breaker":       {chain: []Candidate{newUnavailableCandidate("a", Down, time.Second), fallback}, expected: "call b"},
		"all down":           {chain: []Candidate{down, downFallback}, expected: "wait for a b"},
		"exhausted and down": {chain: []Candidate{exhausted, downFallback}, expected: "wait for b"},
		"down, optional":     {rules: &Rules{Optional: true, MaxWait: time.Hour}, chain: []Candidate{down}, expected: "skip"},
		"down, no max_wait":  {rules: &Rules{}, chain: []Candidate{down}, expected: "dead outage"},
		"down past max_wait": {rules: &Rules{MaxWait: 30 * time.Second}, chain: []Candidate{down}, expected: "dead outage"},

		"short pause":              {chain: []Candidate{shortPause, fallback}, expected: "wait for a"},
		"short pause, no max_wait": {rules: &Rules{}, chain: []Candidate{shortPause}, expected: "wait for a"},
		"long pause": {
			chain: []Candidate{newUnavailableCandidate("a", Paused, 24*time.Hour), fallback}, expected: "call b",
		},
		"throttled often":        {chain: []Candidate{oftenThrottled, fallback}, expected: "call b"},
		"throttled, no fallback": {chain: []Candidate{oftenThrottled}, expected: "call a"},
		"own limit reached":      {chain: []Candidate{newUnavailableCandidate("a", Limited, 0), fallback}, expected: "wait for a"},

		"deadline passed":           {deadline: -time.Second, chain: []Candidate{ready}, expected: "dead deadline_exceeded"},
		"backoff past the deadline": {deadline: time.Second, chain: []Candidate{failedOnce, fallback}, expected: "call b"},
	} {
		rules := Rules{MaxWait: 24 * time.Hour}
		if test.rules != nil {
			rules = *test.rules
		}
		input := DecisionInput{Candidates: test.chain, Now: testTime, QueuedAt: testTime.Add(-time.Hour)}
		if test.deadline != 0 {
			input.Deadline = testTime.Add(test.deadline)
		}

		assert.Equal(t, name, formatDecision(Decide(rules, input), input), test.expected)
	}
}

func TestDecide_DeadLetterListsEachCause(t *testing.T) {
	decision := Decide(Rules{}, DecisionInput{Now: testTime, Candidates: []Candidate{
		newCandidate("a", transient, transient, transient),
		newCandidate("b", invalidOutput, invalidOutput, invalidOutput),
	}})

	expected := job.Error{Type: job.AllProvidersFailed, Message: "a: 503; b: not JSON", Component: "a", Transient: true}
	assert.Equal(t, "error", decision.Error, expected)
}

// For any sequence of failures and availability states, a step terminates within its attempt and repair limits, and
// never calls a component that is unavailable or whose Retry-After has not elapsed.
func TestDecide_StepTerminatesWithinItsCallLimit(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		rules := Rules{Optional: random.IntN(4) == 0, MaxWait: time.Duration(random.IntN(3)) * time.Hour}
		input := DecisionInput{Now: testTime, QueuedAt: testTime}
		callLimit := 0
		for _, name := range []string{"a", "b", "c"}[:1+random.IntN(3)] {
			retry := Retry{Attempts: 1 + random.IntN(4), MinWait: time.Second, MaxWait: 10 * time.Second}
			input.Candidates = append(input.Candidates, Candidate{Attempt: record.AttemptState{Component: name}, Retry: retry})
			callLimit += retry.Attempts + maxInvalidOutputs - 1
		}

		callCount := simulateFailingStep(t, seed, random, rules, input)
		if callCount > callLimit {
			t.Fatalf("seed %d: actual %d calls, expected at most %d", seed, callCount, callLimit)
		}
	}
}

// simulateFailingStep follows Decide, with random failures and availability, until the step is skipped or the job is
// dead. It returns the number of calls that counted as attempts.
func simulateFailingStep(t *testing.T, seed uint64, random *rand.Rand, rules Rules, input DecisionInput) (callCount int) {
	const maxDecisions = 10_000
	failures := []job.Failure{
		transient, transient, withRetryAfter(transient, time.Minute), unauthorized, invalidOutput,
		throttled, withRetryAfter(throttled, time.Hour),
	}
	retryAfterEnds := make([]time.Time, len(input.Candidates))

	for range maxDecisions {
		for i := range input.Candidates {
			input.Candidates[i].Availability = Availability{
				State: AvailabilityState(max(random.IntN(8)-4, 0)),
				Since: input.Now,
				Until: input.Now.Add(time.Duration(random.IntN(20)) * time.Second),
			}
		}
		decision := Decide(rules, input)
		input.BlockedSince = decision.BlockedSince

		switch decision.Action {
		case Skip, DeadLetter:
			if decision.Action == Skip && !rules.Optional {
				t.Fatalf("seed %d: a required step was skipped", seed)
			}
			return callCount
		case Wait:
			if len(decision.Wait.For) > 0 {
				decision.Wait.Until = input.Now.Add(time.Minute)
			}
			if !decision.Wait.Until.After(input.Now) {
				t.Fatalf("seed %d: actual wait until %v, expected a time after %v", seed, decision.Wait.Until, input.Now)
			}
			input.Now = decision.Wait.Until
		case Call:
			candidate := &input.Candidates[decision.Candidate]
			if candidate.State != Ready || input.Now.Before(retryAfterEnds[decision.Candidate]) {
				t.Fatalf("seed %d: called the unavailable candidate %+v at %v", seed, candidate, input.Now)
			}
			failed := FailedCall{Failure: &failures[random.IntN(len(failures))]}
			if failed.CountsAsAttempt() {
				callCount++
				input.BlockedSince = time.Time{}
			}
			candidate.Attempt = RecordFailure(candidate.Attempt, candidate.Retry, failed, input.Now, random.Float64())
			retryAfterEnds[decision.Candidate] = input.Now.Add(failed.Wait)
		}
	}
	t.Fatalf("seed %d: the step did not terminate within %d decisions", seed, maxDecisions)
	return callCount
}
