package handlers

import "github.com/holdfast/holdfast/internal/llm"

// LargestAnswerTokens is the longest answer, in tokens, that current models can generate.
const LargestAnswerTokens = llm.LargestAnswerTokens

// Estimator is a Caller that can estimate the size of a call before making it. The callers of the model kinds implement it.
type Estimator interface {
	// Estimate returns roughly how many tokens req sends, and the token limit of its answer, which is 0 if it has none.
	Estimate(req *Request) (input, maxOutput int64)
}

// TokenBounder is a Caller that can state an upper bound on the tokens of a call. A budget reserves the price of that bound.
type TokenBounder interface {
	// GetTokenBound returns the bound for req. A request that cannot be sent has the zero bound.
	GetTokenBound(req *Request) TokenBound
}

// TokenBound is the most that one call can be billed for.
// Its output is at most FixedOutputTokens + LimitedAnswerCount × Request.MaxOutputTokens.
type TokenBound struct {
	InputTokens int64
	// FixedOutputTokens is the part of the output that the request itself limits.
	FixedOutputTokens int64
	// LimitedAnswerCount is the number of answers that Request.MaxOutputTokens limits.
	// It is zero if the request has its own limit, or if the component cannot send one.
	LimitedAnswerCount int64
	// LargestLimit is the largest useful value of Request.MaxOutputTokens.
	LargestLimit int64
	// OutputUnbounded means that the request has no output limit and that the component cannot send one.
	OutputUnbounded bool
	// WritesHourCache means that the request may write to a prompt cache with a one-hour lifetime.
	WritesHourCache bool
	// ServiceTier is the tier that the request names, or empty.
	ServiceTier string
}
