// Package outcomes detects a failing pipeline: one whose recent jobs mostly become dead letters.
//
// Each worker counts a pipeline's done and dead jobs in a [Window], and reports it as a [Summary].
// [DetectFailure] combines the summaries of all workers.
package outcomes

import (
	"math"
	"slices"
	"time"
)

const (
	// minDeadCount is the minimum number of dead jobs that marks a pipeline as failing.
	minDeadCount = 5
	// A Window counts the jobs in the windowDuration up to its latest job, in a ring of buckets.
	bucketCount    = 6
	bucketDuration = 10 * time.Second
	windowDuration = bucketCount * bucketDuration
	// failureExpiry is how long a pipeline stays failing after its latest dead job.
	failureExpiry = 5 * time.Minute
)

// bucket counts the jobs that became terminal in one interval of bucketDuration.
type bucket struct {
	// number is the index of the interval since the Unix epoch.
	number               int64
	doneCount, deadCount int
}

// Window holds the recent outcomes of one pipeline on one worker. The zero value is empty.
// It is not safe for concurrent use.
type Window struct {
	buckets      [bucketCount]bucket
	latestNumber int64
	lastDone     time.Time
	// deadTimes holds the times of the last minDeadCount dead jobs, oldest first, and cause the error of the latest.
	deadTimes []time.Time
	cause     string
}

// AddDone records a job that became done at now.
func (w *Window) AddDone(now time.Time) {
	w.selectBucket(now).doneCount++
	w.lastDone = now
}

// AddDead records a job that became dead at now, with the error message cause.
func (w *Window) AddDead(now time.Time, cause string) {
	w.selectBucket(now).deadCount++
	if len(w.deadTimes) == minDeadCount {
		w.deadTimes = slices.Delete(w.deadTimes, 0, 1)
	}
	w.deadTimes = append(w.deadTimes, now)
	w.cause = cause
}

// selectBucket returns the bucket for now, and resets it if it held an earlier interval.
func (w *Window) selectBucket(now time.Time) *bucket {
	w.latestNumber = now.UnixNano() / int64(bucketDuration)
	current := &w.buckets[w.latestNumber%bucketCount]
	if current.number != w.latestNumber {
		*current = bucket{number: w.latestNumber}
	}
	return current
}

// Summary is a Window as a worker reports it. It holds ages, so that the workers' clocks need not agree.
type Summary struct {
	// DoneCount and DeadCount cover the minute up to the worker's latest job.
	DoneCount int `json:"done_count,omitzero"`
	DeadCount int `json:"dead_count,omitzero"`
	// LastDoneAge is nil if no job is done yet.
	LastDoneAge *Age `json:"last_done_age,omitzero"`
	// DeadAges holds the ages of the last few dead jobs, and Cause the error message of the latest.
	DeadAges []Age  `json:"dead_ages,omitzero"`
	Cause    string `json:"cause,omitzero"`
}

// Age is the time since an event, in nanoseconds.
type Age int64

// Summarize returns the window as seen at now.
func (w *Window) Summarize(now time.Time) Summary {
	summary := Summary{Cause: w.cause}
	for _, counts := range w.buckets {
		if w.latestNumber-counts.number < bucketCount {
			summary.DoneCount += counts.doneCount
			summary.DeadCount += counts.deadCount
		}
	}

	if !w.lastDone.IsZero() {
		summary.LastDoneAge = new(Age(now.Sub(w.lastDone)))
	}
	for _, deadTime := range w.deadTimes {
		summary.DeadAges = append(summary.DeadAges, Age(now.Sub(deadTime)))
	}
	return summary
}

// DetectFailure reports whether a pipeline is failing, given each worker's summary of it, and returns the latest cause.
//
// A pipeline is failing if its latest job is dead, became so within failureExpiry, and in the windowDuration before it
// either at least 90% of the jobs were dead, or most were and the last minDeadCount all were. Consecutive dead jobs
// alone are not enough, because retries make the invalid jobs of a healthy pipeline finish last.
func DetectFailure(summaries []Summary) (cause string, isFailing bool) {
	const never = Age(math.MaxInt64)
	lastDoneAge := never
	lastDeadAge := never
	var deadAges []Age
	for _, summary := range summaries {
		if summary.LastDoneAge != nil {
			lastDoneAge = min(lastDoneAge, *summary.LastDoneAge)
		}
		deadAges = append(deadAges, summary.DeadAges...)
		if len(summary.DeadAges) > 0 && slices.Min(summary.DeadAges) < lastDeadAge {
			lastDeadAge = slices.Min(summary.DeadAges)
			cause = summary.Cause
		}
	}
	if lastDeadAge > Age(failureExpiry) || lastDoneAge <= lastDeadAge {
		return "", false
	}

	doneCount, deadCount := countJobs(summaries, lastDeadAge+Age(windowDuration))
	consecutiveDeadAges := slices.DeleteFunc(deadAges, func(age Age) bool { return age >= lastDoneAge })
	areMostAndLatestDead := deadCount > doneCount && len(consecutiveDeadAges) >= minDeadCount
	areNearlyAllDead := deadCount >= max(minDeadCount, 9*doneCount)
	if areMostAndLatestDead || areNearlyAllDead {
		return cause, true
	}
	return "", false
}

// countJobs sums the counts in summaries. It omits a count if the latest job in it is older than maxAge.
func countJobs(summaries []Summary, maxAge Age) (doneCount, deadCount int) {
	for _, summary := range summaries {
		if summary.LastDoneAge != nil && *summary.LastDoneAge <= maxAge {
			doneCount += summary.DoneCount
		}
		if len(summary.DeadAges) > 0 && slices.Min(summary.DeadAges) <= maxAge {
			deadCount += summary.DeadCount
		}
	}
	return doneCount, deadCount
}
