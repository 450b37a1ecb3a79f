package store

import (
	"context"
	"errors"
)

// errOutcomePending marks a write that has no outcome yet.
var errOutcomePending = errors.New("the write has no outcome yet")

// pendingWrites collects the outcomes of one caller's writes on the caller's goroutine.
type pendingWrites struct {
	// errs has the error of each write, by index.
	errs         []error
	outcomes     chan writeOutcome
	pendingCount int
}

type writeOutcome struct {
	index    int
	sequence uint64
	err      error
	apply    func(sequence uint64, err error)
}

func newPendingWrites(writeCount int) *pendingWrites {
	return &pendingWrites{errs: make([]error, writeCount), outcomes: make(chan writeOutcome, writeCount)}
}

// trackWrite returns the onDone function of the write at index. waitUntilAtMost passes the outcome to apply, unless that is nil.
func (p *pendingWrites) trackWrite(index int, apply func(sequence uint64, err error)) func(sequence uint64, err error) {
	p.errs[index] = errOutcomePending
	p.pendingCount++
	return func(sequence uint64, err error) {
		p.outcomes <- writeOutcome{index: index, sequence: sequence, err: err, apply: apply}
	}
}

// waitUntilAtMost collects outcomes until at most maxPendingCount are missing. If ctx ends first, it gives those its error.
func (p *pendingWrites) waitUntilAtMost(ctx context.Context, maxPendingCount int) {
	for p.pendingCount > maxPendingCount {
		select {
		case outcome := <-p.outcomes:
			p.pendingCount--
			p.errs[outcome.index] = outcome.err
			if outcome.apply != nil {
				outcome.apply(outcome.sequence, outcome.err)
			}
		case <-ctx.Done():
			for i := range p.errs {
				if errors.Is(p.errs[i], errOutcomePending) {
					p.errs[i] = ctx.Err()
				}
			}
			return
		}
	}
}
