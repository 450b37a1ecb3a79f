package handlers

import "context"

// Combiner is a Caller that can serve the calls of several jobs with one request to its provider.
// Such a request counts once against the component's limits and breaker.
type Combiner interface {
	// GetShare returns the part of a request that req needs. If ok is false, req is passed to Call.
	GetShare(req *Request) (share Share, ok bool)
	// GetMaxCombined returns the most calls that fit in one request.
	GetMaxCombined() int
	// CallCombined serves requests, whose shares have one key, and returns the outcome of each at the same index.
	// It must return soon after ctx ends.
	CallCombined(ctx context.Context, requests []*Request) []CallOutcome
}

// Share is the part of a combined request that one call needs.
type Share struct {
	// Key is equal for calls that can be combined.
	Key string
	// Fraction is how much of a request's capacity the call takes, where 1 is all of it.
	Fraction float64
}

// CallOutcome is the result of one of several combined calls. Err is as for Caller.Call.
type CallOutcome struct {
	Reply Reply
	Err   error
}
