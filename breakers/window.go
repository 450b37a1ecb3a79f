package breakers

import "time"

// Outcome is the evidence that a call provides about its component.
type Outcome int

// A call is Unknown if it was cancelled, or failed before it was sent.
const (
	Unknown Outcome = iota
	Healthy
	Unhealthy
)

const (
	bucketDuration = 100 * time.Millisecond
	maxBucketCount = 4096
	// The recent calls are those of the last recentDuration, or the last minSampleSize calls if those are more.
	recentDuration = time.Second
	minSampleSize  = 40
	// outageStreak consecutive failures open the breaker, however many calls succeeded in the second before them.
	outageStreak = 21
	// epsilon absorbs floating-point error in weighted counts.
	epsilon = 1e-9
)

// Window counts one worker's calls while the breaker is closed. It is not safe for concurrent use.
//
// Calls are grouped by their start time. A failure is therefore compared with the calls that started at about
// the same time, whether it returned immediately, before their successes, or timed out long after them.
type Window struct {
	settings Settings
	// buckets lists the groups of calls, oldest first. droppedBucketCount is how many have been removed from its front.
	buckets            []callBucket
	droppedBucketCount int
	// failureTimes lists when the latest failures ended, oldest first. It has at most Settings.Failures elements.
	failureTimes []time.Time

	// failureStreak counts the failures since any call last succeeded.
	failureStreak int
	// orderedStreak is like failureStreak, but the success of a call that started before its first failure does not reset it.
	// orderedStreakStart is the sequence number of that first failure.
	orderedStreak      int
	orderedStreakStart int

	startedCount  int
	inFlightCount int
}

// callBucket counts the calls that started within bucketDuration of start. callCount excludes those with an Unknown outcome.
type callBucket struct {
	start, lastEnd                         time.Time
	callCount, failureCount, inFlightCount int
}

// Call identifies a call between StartCall and EndCall.
type Call struct {
	// bucketNumber is the index of the call's bucket, counting the dropped buckets too.
	bucketNumber int
	// sequence numbers the window's calls in the order of their start, from 1.
	sequence int
}

// NewWindow returns an empty window.
func NewWindow(settings Settings) *Window { return &Window{settings: settings.WithDefaults()} }

// StartCall counts a call as in flight. Until EndCall it counts as not having failed.
func (w *Window) StartCall(now time.Time) Call {
	if len(w.buckets) == 0 || now.Sub(w.buckets[len(w.buckets)-1].start) >= bucketDuration {
		w.dropOldBuckets(now)
		w.buckets = append(w.buckets, callBucket{start: now})
	}

	lastIndex := len(w.buckets) - 1
	w.buckets[lastIndex].callCount++
	w.buckets[lastIndex].inFlightCount++
	w.inFlightCount++
	w.startedCount++
	return Call{bucketNumber: w.droppedBucketCount + lastIndex, sequence: w.startedCount}
}

// dropOldBuckets removes the oldest buckets while they have expired or are too many, but none that has a call in flight.
func (w *Window) dropOldBuckets(now time.Time) {
	for len(w.buckets) > 0 && w.buckets[0].inFlightCount == 0 {
		if len(w.buckets) < maxBucketCount && !w.isExpired(&w.buckets[0], now) {
			return
		}
		w.buckets = w.buckets[1:]
		w.droppedBucketCount++
	}
}

// isExpired reports whether all calls of bucket ended more than Settings.Window before now.
func (w *Window) isExpired(bucket *callBucket, now time.Time) bool {
	return bucket.inFlightCount == 0 && now.Sub(bucket.lastEnd) > w.settings.Window
}

// EndCall records the outcome of call, and reports whether the breaker should open.
func (w *Window) EndCall(call Call, outcome Outcome, now time.Time) bool {
	bucketIndex := call.bucketNumber - w.droppedBucketCount
	bucket := &w.buckets[bucketIndex]
	bucket.inFlightCount--
	bucket.lastEnd = now
	w.inFlightCount--

	switch outcome {
	case Unknown:
		bucket.callCount--
		return false
	case Healthy:
		w.failureStreak = 0
		if call.sequence > w.orderedStreakStart {
			w.orderedStreak = 0
		}
		return false
	default:
		bucket.failureCount++
		w.recordFailure(call, now)
		return w.shouldTrip(bucketIndex, now)
	}
}

func (w *Window) recordFailure(call Call, now time.Time) {
	w.failureStreak++
	w.orderedStreak++
	if w.orderedStreak == 1 {
		w.orderedStreakStart = call.sequence
	}

	w.failureTimes = append(w.failureTimes, now)
	if len(w.failureTimes) > w.settings.Failures {
		w.failureTimes = w.failureTimes[1:]
	}
}

// shouldTrip reports whether the breaker should open after the failure of a call in the bucket at bucketIndex. That requires
// Settings.Failures failures within Settings.Window, and either a long streak or a failure rate of at least half among recent calls.
func (w *Window) shouldTrip(bucketIndex int, now time.Time) bool {
	threshold := w.settings.Failures
	if w.CountFailures(now) < threshold {
		return false
	}
	if w.orderedStreak >= max(threshold, outageStreak, w.inFlightCount) {
		return true
	}

	// Half of the first few calls of heavy traffic can fail by chance. So while the sample is incomplete,
	// each call in flight raises the threshold by one, up to the number of sampled calls that have not failed.
	sampleSize := max(2*threshold, minSampleSize)
	sample := w.sampleRecentCalls(bucketIndex, sampleSize, now)
	isSampleIncomplete := sample.callCount < float64(sampleSize)-epsilon
	raisedThreshold := float64(threshold) + min(float64(w.inFlightCount), sample.callCount-sample.failureCount)
	if w.inFlightCount > 0 && isSampleIncomplete && sample.failureCount < raisedThreshold {
		return false
	}

	if sample.isHalfFailed() {
		return true
	}
	return w.failureStreak >= threshold && w.sampleRecentCalls(bucketIndex, 2*threshold, now).isHalfFailed()
}

// CountFailures returns the number of failures within Settings.Window before now, up to Settings.Failures.
func (w *Window) CountFailures(now time.Time) int {
	for len(w.failureTimes) > 0 && now.Sub(w.failureTimes[0]) > w.settings.Window {
		w.failureTimes = w.failureTimes[1:]
	}
	return len(w.failureTimes)
}

// callSample holds weighted counts, because only a fraction of a sample's oldest bucket may be included.
type callSample struct{ callCount, failureCount float64 }

// isHalfFailed reports whether at least half of the calls failed.
func (s callSample) isHalfFailed() bool { return 2*s.failureCount >= s.callCount-epsilon }

// sampleRecentCalls counts the calls that started in the recentDuration up to the bucket at bucketIndex.
// If those are fewer than sampleSize, it adds earlier calls up to that number.
func (w *Window) sampleRecentCalls(bucketIndex, sampleSize int, now time.Time) callSample {
	referenceTime := w.buckets[bucketIndex].start
	newestIndex := bucketIndex
	if bucketIndex+1 < len(w.buckets) && w.buckets[bucketIndex+1].start.Sub(referenceTime) < 2*bucketDuration {
		newestIndex++ // a burst of calls may span two buckets
	}

	var sample callSample
	for index := newestIndex; index >= 0; index-- {
		bucket := &w.buckets[index]
		if bucket.callCount == 0 || w.isExpired(bucket, now) {
			continue
		}
		weight := 1.0
		if referenceTime.Sub(bucket.start) >= recentDuration {
			if sample.callCount >= float64(sampleSize) {
				break
			}
			weight = min(1, (float64(sampleSize)-sample.callCount)/float64(bucket.callCount))
		}
		sample.callCount += weight * float64(bucket.callCount)
		sample.failureCount += weight * float64(bucket.failureCount)
	}
	return sample
}
