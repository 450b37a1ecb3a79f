package endpoint

import (
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/job"
)

// maxQuotedTimeLength is the most bytes of an invalid time that an error message repeats.
const maxQuotedTimeLength = 40

// ParsePeriod parses the parameters since and until of a list or a usage query. Each is a duration back from now,
// a date, which means 00:00 UTC, or an RFC 3339 time. An empty one gives the zero time, which is no bound.
func ParsePeriod(sinceText, untilText string, now time.Time) (since, until time.Time, err error) {
	since, err = parseTimeBound("since", sinceText, now)
	if err != nil {
		return time.Time{}, time.Time{}, err
	}
	until, err = parseTimeBound("until", untilText, now)
	return since, until, err
}

func parseTimeBound(name, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if duration, err := job.ParseDuration(text); err == nil && duration >= 0 {
		return now.Add(-duration), nil
	}
	if date, err := time.Parse(time.DateOnly, text); err == nil {
		return date, nil
	}
	if timestamp, err := time.Parse(time.RFC3339, normalizeTimestamp(text)); err == nil {
		return timestamp, nil
	}
	return time.Time{}, fmt.Errorf("%s must be a duration such as 2h or 7d, a date such as 2027-01-10, "+
		"or an RFC 3339 time such as 2027-01-10T08:30:00Z, got %q", name, job.TruncateString(text, maxQuotedTimeLength))
}

// normalizeTimestamp accepts what RFC 3339 allows and time.Parse does not: lower case, and a space after the date.
// It also restores the "+" of an offset, which a query string that was not percent-encoded turns into a space.
func normalizeTimestamp(text string) string {
	const dateLength = len(time.DateOnly)
	if len(text) > dateLength && text[dateLength] == ' ' {
		text = text[:dateLength] + "T" + text[dateLength+1:]
	}
	return strings.ToUpper(strings.Replace(text, " ", "+", 1))
}
