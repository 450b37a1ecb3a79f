package engine

import (
	"fmt"
	"math/bits"
	"regexp"
	"strconv"
	"sync"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// A call in a batch with a budget needs an upper bound on its cost. If its request has no token limit, Holdfast sends
// one. This file chooses that limit, raises it when it truncates an answer, and lowers it when a provider refuses it.

const (
	// smallestTokenLimit is the lowest limit that a call starts with.
	smallestTokenLimit = 256
	// firstTokenLimit is the target before any answer has been seen.
	firstTokenLimit = 1024
	// usualTokenLimit is the limit when the budget is ample. A higher one would count against providers' token rate limits.
	usualTokenLimit = 4096
	// tokenLimitGrowth is the factor by which a truncation raises the limit.
	tokenLimitGrowth = 4
	// answerSizeDecay is applied to largestTokens after each answer, so an outlier loses its effect after a few hundred.
	answerSizeDecay = 0.99
)

// answerSizeTracker tracks the answer lengths of one chain entry on one worker. It is safe for concurrent use.
type answerSizeTracker struct {
	mu sync.Mutex
	// largestTokens is the longest recent answer. For a truncated answer it is the limit.
	largestTokens float64
	// isMeasured means that the latest answer was complete.
	isMeasured bool
	// acceptedCeiling is the highest limit believed to be accepted after the provider refused one, or zero.
	acceptedCeiling int64
}

// tokenLimitRange holds the token limits behind the amounts of a Quote.
type tokenLimitRange struct {
	minimum, target, preferred int64
	isSpeculative              bool
}

// getLimitRange returns the limits for the next call to a chain entry with the given attempt state. None exceeds largestLimit.
func (t *answerSizeTracker) getLimitRange(attempt record.AttemptState, largestLimit int64) tokenLimitRange {
	t.mu.Lock()
	defer t.mu.Unlock()
	limits := tokenLimitRange{minimum: max(smallestTokenLimit, int64(1.25*t.largestTokens)), isSpeculative: !t.isMeasured}
	limits.target = limits.minimum
	if !t.isMeasured {
		limits.target = max(firstTokenLimit, int64(tokenLimitGrowth*t.largestTokens))
	}
	limits.preferred = max(usualTokenLimit, limits.target, int64(2*t.largestTokens))

	search := attempt.TokenLimit
	ceiling := largestLimit
	switch {
	case search.Refused > 0:
		ceiling = search.Next
	case search.Next == 0 && t.acceptedCeiling > 0:
		ceiling = min(ceiling, t.acceptedCeiling)
	}
	if search.Next > 0 {
		limits.minimum = max(limits.minimum, min(2*search.Truncated, search.Next))
		limits.target = max(limits.target, search.Next)
		limits.preferred = max(limits.preferred, search.Next)
	}
	limits.minimum = min(limits.minimum, ceiling)
	limits.target = min(limits.target, ceiling)
	limits.preferred = min(limits.preferred, ceiling)
	return limits
}

// observeCall updates t after a call that was sent with tokenLimit. failure is nil for a call that succeeded.
func (t *answerSizeTracker) observeCall(tokenLimit int64, usage job.Usage, failure *job.Failure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case failure == nil || failure.Verdict == job.Repair && !failure.Truncated:
		t.largestTokens = max(t.largestTokens*answerSizeDecay, float64(min(usage.OutputTokens, tokenLimit)))
		t.isMeasured = true
	case failure.Truncated:
		t.largestTokens = max(t.largestTokens, float64(tokenLimit))
		t.isMeasured = false
	case isLimitRefusal(failure):
		t.acceptedCeiling = max(chooseLimitBetween(0, tokenLimit, failure.Message), smallestTokenLimit)
		return
	default:
		return
	}
	if t.acceptedCeiling > 0 {
		t.acceptedCeiling = max(t.acceptedCeiling, tokenLimit)
	}
}

// limitRefusalPattern matches the error messages with which providers refuse a token limit.
var limitRefusalPattern = regexp.MustCompile(`(?i)max_?(completion_?|output_?|new_?)?tokens|context|too (large|long)|larger than`)

// isLimitRefusal reports whether the provider may accept the same request with a lower token limit.
func isLimitRefusal(failure *job.Failure) bool {
	return failure.Verdict == job.Fallback && failure.Status/100 == 4 && !failure.Unhealthy && !failure.Refused &&
		limitRefusalPattern.MatchString(failure.Message)
}

// adjustTokenLimit updates search after a call that failed because of the limit that Holdfast chose, and returns the
// reason for the job's history. It returns "" if the limit was not the cause, or no other limit can help.
// The interval of untried limits shrinks geometrically, which bounds the calls.
func adjustTokenLimit(search *record.TokenLimitSearch, c *call) string {
	if c.request == nil || c.request.MaxOutputTokens == 0 {
		return ""
	}

	sent := c.request.MaxOutputTokens
	switch {
	case c.failure.Truncated:
		next := min(tokenLimitGrowth*sent, c.largestTokenLimit)
		if search.Refused > 0 {
			next = min(next, chooseLimitBetween(sent, search.Refused, ""))
		}
		search.Truncated = sent
		search.Next = max(next, sent)
		if next > sent {
			return fmt.Sprintf("the budget's token limit of %d truncated the answer; the next call may use %d", sent, next)
		}
	case isLimitRefusal(c.failure):
		next := chooseLimitBetween(search.Truncated, sent, c.failure.Message)
		if next >= smallestTokenLimit {
			search.Refused = sent
			search.Next = next
			return fmt.Sprintf("the provider refused the budget's token limit of %d; the next call uses %d", sent, next)
		}
	}
	return ""
}

var numberPattern = regexp.MustCompile(`\d+`)

// chooseLimitBetween returns the next limit to try between one that truncated an answer and one that the provider
// refused with refusalMessage. It returns zero if the two are too close for another limit to help.
func chooseLimitBetween(truncated, refused int64, refusalMessage string) int64 {
	const smallestGapDivisor = 32
	smallestGap := refused / smallestGapDivisor
	if refused-truncated <= smallestGap {
		return 0
	}

	// Most providers state their maximum. A number far below the refused limit is more likely a status or a prompt length.
	var statedLimit int64
	for _, digits := range numberPattern.FindAllString(refusalMessage, -1) {
		number, err := strconv.ParseInt(digits, 10, 64)
		if err == nil && number < refused-smallestGap && number > max(truncated, firstTokenLimit, refused/16) {
			statedLimit = max(statedLimit, number)
		}
	}
	powerOfTwo := getPowerOfTwoBelow(refused)
	switch {
	case statedLimit > 0:
		return statedLimit
	case powerOfTwo > truncated:
		return powerOfTwo
	}
	return (truncated + refused) / 2
}

// getPowerOfTwoBelow returns the largest power of two that is less than n, for n of 2 or more.
func getPowerOfTwoBelow(n int64) int64 { return 1 << max(bits.Len64(uint64(n-1))-1, 0) }
