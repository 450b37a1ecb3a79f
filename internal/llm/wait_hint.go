package llm

import (
	"cmp"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
)

var waitPhrasePattern = regexp.MustCompile(`(?i)(?:try again in|retry in|retry after) ((?:[\d.]+(?:ms|h|m|s))+\b|[\d.]+ second)`)

// getWaitHint extends httpclient.ParseWaitHint with the hints that only model providers send, and returns the most exact.
// Rate-limit reset headers are on every reply, so they and the phrases in the message count only if isThrottled is set.
func (e providerError) getWaitHint(header http.Header, isThrottled bool, now time.Time) time.Duration {
	upstreamHeader := http.Header{"Date": header["Date"]} // OpenRouter puts its upstream's headers in the body.
	for name, value := range e.members.Get("metadata.headers").Map() {
		upstreamHeader.Set(name, value.String())
	}
	wait := cmp.Or(
		httpclient.ParseWaitHint(header, now),
		httpclient.ParseWaitHint(upstreamHeader, now),
		httpclient.ParseWait(e.members.Get("details.#(retryDelay).retryDelay").Str),
	)
	if wait > 0 || !isThrottled {
		return wait
	}

	if match := waitPhrasePattern.FindStringSubmatch(e.message); match != nil {
		wait = httpclient.ParseWait(strings.TrimSuffix(match[1], " second"))
	}
	return cmp.Or(wait, e.getResetWait(header, now), e.getResetWait(upstreamHeader, now))
}

// getResetWait returns the time until the last exhausted rate limit resets. If no limit is exhausted, the call was larger
// than what remains, and the result is the time for the limit that the error names, or else for the first one to reset.
func (e providerError) getResetWait(header http.Header, now time.Time) time.Duration {
	var exhaustedWait, namedWait, shortestWait time.Duration
	for name := range header {
		lowerName := strings.ToLower(name)
		if !strings.Contains(lowerName, "ratelimit-") || !strings.Contains(lowerName, "-reset") {
			continue
		}

		wait := parseResetHeader(header, name, now)
		if header.Get(strings.Replace(lowerName, "-reset", "-remaining", 1)) == "0" {
			exhaustedWait = max(exhaustedWait, wait)
		}
		if e.hasCode(strings.TrimPrefix(lowerName, "x-ratelimit-reset-")) {
			namedWait = max(namedWait, wait)
		}
		if wait > 0 && (shortestWait == 0 || wait < shortestWait) {
			shortestWait = wait
		}
	}
	return cmp.Or(exhaustedWait, namedWait, shortestWait)
}

// parseResetHeader returns the wait in the header name: a date, a Unix time in milliseconds or seconds, or a duration.
func parseResetHeader(header http.Header, name string, now time.Time) time.Duration {
	value := header.Get(name)
	if resetTime, ok := httpclient.ParseDate(value); ok {
		return httpclient.ComputeWaitUntil(resetTime, header, now)
	}

	unixTime, err := strconv.ParseInt(value, 10, 64)
	switch {
	case err == nil && unixTime > 1e12:
		return httpclient.ComputeWaitUntil(time.UnixMilli(unixTime), header, now)
	case err == nil && unixTime > 1e9:
		return httpclient.ComputeWaitUntil(time.Unix(unixTime, 0), header, now)
	}
	return httpclient.ParseWait(value)
}
