package httpapi

import (
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// maxQuotedLength is the most bytes of a caller's value that an error message repeats.
const maxQuotedLength = 40

// queryParser parses the query parameters of a request.
type queryParser struct {
	url.Values
	// err is the error of the last invalid parameter, or nil if all so far are valid.
	err error
}

// newQueryParser sets err if r has a parameter outside allowedNames, because a misspelt filter would otherwise
// select everything.
func newQueryParser(r *http.Request, allowedNames ...string) *queryParser {
	query := &queryParser{Values: r.URL.Query()}
	for name := range query.Values {
		if !slices.Contains(allowedNames, name) {
			query.err = endpoint.Invalidf("unknown parameter %q: this endpoint accepts %s",
				job.TruncateString(name, maxQuotedLength), strings.Join(allowedNames, ", "))
		}
	}
	return query
}

// checkParameterNames returns an error if r has a query parameter outside allowedNames.
func checkParameterNames(r *http.Request, allowedNames ...string) error {
	return newQueryParser(r, allowedNames...).err
}

// parseWaitParameter returns the parameter "wait", or 0 if it is absent. otherNames are the other allowed parameters.
func parseWaitParameter(r *http.Request, otherNames ...string) (time.Duration, error) {
	query := newQueryParser(r, append(otherNames, "wait")...)
	wait := query.parseDuration("wait")
	if wait > endpoint.MaxWait {
		return 0, endpoint.Invalidf("wait must be at most 10m, got %s: repeat the request to wait longer", wait)
	}
	return wait, query.err
}

// rejectParameter sets err to say that the parameter name does not meet requirement.
func (q *queryParser) rejectParameter(name, requirement string) {
	q.err = endpoint.Invalidf("%s must be %s, got %q", name, requirement, job.TruncateString(q.Get(name), maxQuotedLength))
}

// parseDuration accepts a duration with units, or a number of seconds. It returns 0 if the parameter is absent.
func (q *queryParser) parseDuration(name string) time.Duration {
	text := q.Get(name)
	encoded := jsonx.String(text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		encoded = []byte(text)
	}

	var duration job.Duration
	if err := duration.UnmarshalJSON(encoded); err != nil || duration < 0 {
		q.rejectParameter(name, "a duration such as 30s or 2h")
	}
	return time.Duration(duration)
}

// parseUint returns 0 if the parameter is absent or empty.
func (q *queryParser) parseUint(name string, maximum uint64) uint64 {
	text := q.Get(name)
	if text == "" {
		return 0
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err != nil || number > maximum {
		q.rejectParameter(name, "an integer between 0 and "+strconv.FormatUint(maximum, 10))
	}
	return number
}

// parseUSD accepts a positive amount. It returns 0 if the parameter is absent.
func (q *queryParser) parseUSD(name string) float64 {
	amount, err := strconv.ParseFloat(q.Get(name), 64)
	if q.Has(name) && (err != nil || amount <= 0 || math.IsNaN(amount) || math.IsInf(amount, 0)) {
		q.rejectParameter(name, "an amount of US dollars above 0, such as 12.50")
	}
	return amount
}

// rejectRepeatedParameters sets err if a parameter has several values, of which all but the first would be ignored.
func (q *queryParser) rejectRepeatedParameters() {
	for name, values := range q.Values {
		if len(values) > 1 {
			q.err = endpoint.Invalidf("%s must be given once, got %d values", job.TruncateString(name, maxQuotedLength), len(values))
		}
	}
}

// parsePeriod returns the parameters "since" and "until". An absent one is the zero time.
func (q *queryParser) parsePeriod() (since, until time.Time) {
	since, until, err := endpoint.ParsePeriod(q.Get("since"), q.Get("until"), time.Now())
	if err != nil {
		q.err = endpoint.Invalidf("%v", err)
	}
	return since, until
}
