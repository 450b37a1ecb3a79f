//go:build linux

package faults

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/job"
)

// replyPlan is how replyByPlan responds to the calls of one job. The job's name and the -seed flag determine it.
type replyPlan int

const (
	alwaysSucceeds replyPlan = iota
	failsOnce                // The first call gets status 503.
	alwaysFails              // Every call gets status 503.
	alwaysRejected           // Every call gets status 400, which is not retried.

	replyPlanCount = 4
)

// hashToPercentile returns a number from 0 to 99 that depends only on its arguments and the -seed flag.
// Each salt gives a job another number.
func hashToPercentile(salt, name string) uint32 {
	return crc32.ChecksumIEEE(fmt.Append(nil, *randomSeed, name, salt)) % 100
}

func getReplyPlan(name string) replyPlan {
	percentile := hashToPercentile("", name)
	switch {
	case percentile < 3:
		return alwaysFails
	case percentile < 6:
		return alwaysRejected
	case percentile < 20:
		return failsOnce
	}
	return alwaysSucceeds
}

// findNamesWithPlans returns count job names that start with prefix, and whose reply plans cycle through plans.
func findNamesWithPlans(prefix string, count int, plans ...replyPlan) (names []string) {
	for i := 0; len(names) < count; i++ {
		name := fmt.Sprint(prefix, "-", i)
		if getReplyPlan(name) == plans[len(names)%len(plans)] {
			names = append(names, name)
		}
	}
	return names
}

func findNamesWithEveryPlan(prefix string, count int) []string {
	return findNamesWithPlans(prefix, count, alwaysSucceeds, failsOnce, alwaysRejected, alwaysFails)
}

// replyByPlan is a replyFunc that follows each job's replyPlan.
func replyByPlan(name string, callNumber int) fake.Reply {
	plan := getReplyPlan(name)
	switch {
	case plan == alwaysFails, plan == failsOnce && callNumber == 1:
		return newUnavailableReply()
	case plan == alwaysRejected:
		return fake.Reply{Status: http.StatusBadRequest}
	}
	return fake.Reply{Delay: 10 * time.Millisecond}
}

// newSlowReplyFunc returns replyByPlan with successful calls that take delay, so that a fault interrupts some of them.
func newSlowReplyFunc(delay time.Duration) replyFunc {
	return func(name string, callNumber int) fake.Reply {
		reply := replyByPlan(name, callNumber)
		if reply.Delay > 0 {
			reply.Delay = delay
		}
		return reply
	}
}

// countRepeatedCalls returns the number of calls of a job that its Attempts field does not count.
// It excludes one call of a cancelled job, because the cancel may have interrupted that call.
func (p *provider) countRepeatedCalls(actual job.Job) int {
	count := p.countCalls(actual.ID) - actual.Attempts
	if actual.State == job.Cancelled && count > 0 {
		count--
	}
	return count
}

// requirePlannedOutcome stops the test unless actual has the terminal state that its replyPlan leads to.
// It accepts any cancelled job, because verifyExactlyOnce checks those.
func (p *provider) requirePlannedOutcome(actual job.Job) {
	p.t.Helper()
	if actual.State == job.Cancelled {
		return
	}

	switch getReplyPlan(actual.ID) {
	case alwaysSucceeds, failsOnce:
		p.requireDone(actual)
	case alwaysFails:
		requireDead(p.t, actual, job.AllProvidersFailed)
		if actual.Attempts != maxAttempts {
			p.t.Fatalf("expected a job with %d attempts, actual %s", maxAttempts, formatJob(actual))
		}
	case alwaysRejected:
		if actual.State != job.Dead || actual.Attempts != 1 {
			p.t.Fatalf("expected a dead job with 1 attempt, actual %s", formatJob(actual))
		}
	}
}

// requireUninterrupted is requirePlannedOutcome for a job that must not have repeated any call.
func (p *provider) requireUninterrupted(actual job.Job) {
	p.t.Helper()
	p.requirePlannedOutcome(actual)
	if p.countRepeatedCalls(actual) != 0 {
		p.t.Fatalf("expected one call for each attempt, actual %d calls for %s", p.countCalls(actual.ID), formatJob(actual))
	}
}
