package httpclient

import (
	"errors"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/job"
)

// ParseWaitHint returns the delay in the Retry-After-Ms or Retry-After header, up to job.MaxDelay, or zero if there is none.
func ParseWaitHint(header http.Header, now time.Time) time.Duration {
	if wait, ok := parseUnitCount(header.Get("Retry-After-Ms"), time.Millisecond); ok {
		return wait
	}
	retryAfter := header.Get("Retry-After")
	if wait, ok := parseUnitCount(retryAfter, time.Second); ok {
		return wait
	}
	if retryTime, ok := ParseDate(retryAfter); ok {
		return ComputeWaitUntil(retryTime, header, now)
	}
	return 0
}

// ComputeWaitUntil returns the time left until retryTime, between zero and job.MaxDelay.
// It counts from the Date header if there is one, so that the server's clock need not agree with now.
func ComputeWaitUntil(retryTime time.Time, header http.Header, now time.Time) time.Duration {
	if serverTime, ok := ParseDate(header.Get("Date")); ok {
		now = serverTime
	}
	return min(max(retryTime.Sub(now), 0), job.MaxDelay)
}

// ParseWait parses a duration such as "6m0s" or a number of seconds, up to job.MaxDelay. It returns zero for any other text.
func ParseWait(text string) time.Duration {
	if wait, err := time.ParseDuration(text); err == nil {
		return min(max(wait, 0), job.MaxDelay)
	}
	wait, _ := parseUnitCount(text, time.Second)
	return wait
}

// ParseDate parses a time in one of the HTTP date formats or in RFC 3339.
func ParseDate(text string) (date time.Time, ok bool) {
	for _, layout := range []string{time.RFC1123, time.RFC1123Z, time.RFC850, time.ANSIC, time.RFC3339} {
		if parsed, err := time.Parse(layout, text); err == nil {
			return parsed, true
		}
	}
	return time.Time{}, false
}

// parseUnitCount parses a positive number and returns that multiple of unit, up to job.MaxDelay.
func parseUnitCount(text string, unit time.Duration) (wait time.Duration, ok bool) {
	count, err := strconv.ParseFloat(text, 64)
	if err != nil && !errors.Is(err, strconv.ErrRange) || math.IsNaN(count) || count <= 0 {
		return 0, false
	}
	return time.Duration(math.Round(min(count*float64(unit), float64(job.MaxDelay)))), true
}
