// Package quota estimates the server's free storage, and rejects new jobs early enough that the stored jobs can still finish.
//
// The storage limit is the account's limit or, if the account has none, the server's limit, which a worker discovers by
// probing. Of the free bytes, a fixed amount is reserved for each unfinished job, and a quarter of the limit is headroom.
// New jobs may use the remainder. All sizes are in bytes on one replica.
package quota

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/internal/store/state"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	// reservedBytesPerJob covers an unfinished job's history, and an output of about 3 KB in both its
	// result message and its row in the history.
	reservedBytesPerJob = 8 << 10
	// maxHeadroomBytes bounds the quarter of the limit that is kept for larger outputs and for other writers.
	maxHeadroomBytes = 1 << 30
	// abundantBytes is more than can be written in several seconds. With more than that available,
	// measurements are less frequent.
	abundantBytes = 8 << 30
	// minBytesPerJob is about the smallest size of a stored job.
	minBytesPerJob = 128

	measurementInterval = time.Second
	measurementTimeout  = 2 * time.Second
)

// Capacity is one measurement of the storage.
type Capacity struct {
	freeBytes     int64
	headroomBytes int64
	// reservedBytes is reserved for the unfinished jobs.
	reservedBytes int64
	// submissionBytes is used by the messages in the submit stream. It is freed as they become jobs.
	submissionBytes int64
}

func newUnlimitedCapacity() Capacity { return Capacity{freeBytes: math.MaxInt64 / 2} }

// getAvailableBytes returns how many bytes new jobs may use.
func (c Capacity) getAvailableBytes() int64 {
	return c.freeBytes + c.submissionBytes - c.reservedBytes - c.headroomBytes
}

// IsAbundant reports whether new jobs cannot use up the available bytes within several seconds.
func (c Capacity) IsAbundant() bool { return c.getAvailableBytes() > abundantBytes }

// IsCritical reports whether less than half of the headroom is left beside the reservations of the unfinished jobs.
func (c Capacity) IsCritical() bool { return c.freeBytes < c.reservedBytes+c.headroomBytes/2 }

// Config names what a Tracker measures.
type Config struct {
	Client *jsapi.Client
	// Bucket stores the discovered server limit.
	Bucket *state.Bucket
	// Queues holds the dispatch messages of the unfinished jobs.
	Queues *queue.Stream
	// SubmitStream is the name of the stream of the public submit subjects.
	SubmitStream string
	// ProbeSubject is a subject that no stream captures.
	ProbeSubject string
}

// Tracker keeps an estimate of the Capacity in memory, so that a submit needs no request to check it.
// A stored flag would not work: a full server could not write it, and no worker may be running to clear it.
type Tracker struct {
	config       Config
	serverLimits state.Table[serverLimit]
	startOnce    sync.Once

	mu       sync.Mutex
	capacity Capacity
	// claimedBytes is what this Tracker has granted since the last successful measurement began.
	claimedBytes int64
}

// NewTracker returns a Tracker. It measures the storage from its first use until config.Client is closed.
func NewTracker(config Config) *Tracker {
	return &Tracker{config: config, serverLimits: state.NewTable[serverLimit](config.Bucket, "limit")}
}

// claim is a request for capacity.
type claim struct {
	// requiredBytes must be available, and claimedBytes are then subtracted from the estimate.
	requiredBytes, claimedBytes int64
	mayUseHalfOfHeadroom        bool
	// mayUseReserves lets the claim use the headroom and the bytes that are reserved for the unfinished jobs.
	mayUseReserves bool
}

// ReserveJob claims capacity for a new job whose input has inputSize bytes, or returns jsapi.ErrFull.
func (t *Tracker) ReserveJob(inputSize int) error {
	size := int64(inputSize) + reservedBytesPerJob
	return t.claimCapacity(claim{requiredBytes: size, claimedBytes: size})
}

// ReserveReplay claims capacity to run a dead job again, or returns jsapi.ErrFull. It may use half of the headroom.
// Otherwise dead letters that have filled the disk could only be purged.
// bodySize is the size of any body that must be stored again.
func (t *Tracker) ReserveReplay(bodySize int) error {
	size := int64(bodySize) + reservedBytesPerJob
	return t.claimCapacity(claim{requiredBytes: size, claimedBytes: size, mayUseHalfOfHeadroom: true})
}

// ReserveArchive claims byteCount bytes of the server's disk for the history, or returns jsapi.ErrFull. It may use all free
// storage, because archiving is what lets the streams shrink.
func (t *Tracker) ReserveArchive(byteCount int) error {
	return t.claimCapacity(claim{requiredBytes: int64(byteCount), claimedBytes: int64(byteCount), mayUseReserves: true})
}

// CheckCapacity returns jsapi.ErrFull if even a small job would be rejected. It claims nothing.
func (t *Tracker) CheckCapacity() error {
	return t.claimCapacity(claim{requiredBytes: 2 * reservedBytesPerJob})
}

// GetCapacity returns the latest measurement.
func (t *Tracker) GetCapacity() Capacity {
	t.startOnce.Do(t.startMeasuring)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.capacity
}

func (t *Tracker) claimCapacity(request claim) error {
	t.startOnce.Do(t.startMeasuring)
	t.mu.Lock()
	defer t.mu.Unlock()

	capacity := t.capacity
	if request.mayUseHalfOfHeadroom {
		capacity.headroomBytes /= 2
	}
	if request.mayUseReserves {
		capacity = Capacity{freeBytes: capacity.freeBytes}
	}
	if capacity.getAvailableBytes()-t.claimedBytes < request.requiredBytes {
		freeMB := float64(max(capacity.freeBytes, 0)) / 1e6
		reservedMB := float64(capacity.reservedBytes+capacity.headroomBytes+t.claimedBytes) / 1e6
		return fmt.Errorf("%w: NATS has %.1f MB of free storage, and %.1f MB is reserved to finish the stored jobs; "+
			"new jobs are accepted again when more is free", jsapi.ErrFull, freeMB, reservedMB)
	}

	t.claimedBytes += request.claimedBytes
	return nil
}

// startMeasuring takes the first measurement before it returns, and the later ones in a goroutine.
func (t *Tracker) startMeasuring() {
	t.capacity = newUnlimitedCapacity()
	delay := t.refreshCapacity()
	go func() {
		for timeutil.Sleep(t.config.Client.Context(), delay) {
			delay = t.refreshCapacity()
		}
	}()
}

// refreshCapacity measures the storage, and returns the delay until the next measurement. The
// delay grows with the time that the server took to count the backlog. After an error the previous
// estimate stays, and the server still rejects what it cannot store.
func (t *Tracker) refreshCapacity() time.Duration {
	ctx, cancel := context.WithTimeout(t.config.Client.Context(), measurementTimeout)
	defer cancel()
	t.mu.Lock()
	claimedBefore := t.claimedBytes
	t.mu.Unlock()

	start := time.Now()
	capacity, err := t.measureCapacity(ctx)
	if err != nil {
		return measurementInterval
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.capacity = capacity
	t.claimedBytes -= claimedBefore
	if capacity.IsAbundant() {
		return 5 * measurementInterval
	}
	return min(max(measurementInterval, 50*time.Since(start)), 10*measurementInterval)
}

func (t *Tracker) measureCapacity(ctx context.Context) (Capacity, error) {
	usedBytes, limitBytes, err := t.getAccountUsage(ctx)
	if err != nil {
		return Capacity{}, err
	}
	if limitBytes < 0 {
		row, err := t.serverLimits.Get(ctx, serverLimitKey)
		if err != nil && !errors.Is(err, jsapi.ErrNotFound) {
			return Capacity{}, err
		}
		limitBytes = row.Value.Bytes
		if limitBytes == 0 {
			return newUnlimitedCapacity(), nil
		}
	}

	// Counting jobs is skipped if the largest backlog that fits in usedBytes would reserve under half of the available bytes.
	capacity := Capacity{freeBytes: limitBytes - usedBytes, headroomBytes: min(limitBytes/4, maxHeadroomBytes)}
	if capacity.getAvailableBytes()/reservedBytesPerJob > 2*usedBytes/minBytesPerJob {
		return capacity, nil
	}

	capacity.reservedBytes, err = t.measureReservedBytes(ctx, capacity.freeBytes)
	if err != nil {
		return Capacity{}, err
	}
	submitStream, err := t.config.Client.GetStreamInfo(ctx, t.config.SubmitStream)
	if err != nil {
		return Capacity{}, err
	}
	capacity.submissionBytes = int64(submitStream.State.Bytes)
	return capacity, nil
}

// measureReservedBytes returns the bytes to reserve for the jobs in all dispatch messages, queued or scheduled.
func (t *Tracker) measureReservedBytes(ctx context.Context, freeBytes int64) (reservedBytes int64, err error) {
	queues := t.config.Queues
	for _, prefix := range []string{queues.DispatchPrefix, queues.SchedulePrefix} {
		messageCount, _, err := t.config.Client.CountMessages(ctx, queues.Name, prefix+">", 0)
		if err != nil {
			return 0, err
		}

		// This upper bound is enough while it reserves at most a quarter of freeBytes. An exact count costs more requests.
		jobCount := messageCount * queue.MaxJobsPerMessage
		if int64(jobCount)*reservedBytesPerJob > freeBytes/4 {
			jobCount, _, err = queues.CountJobs(ctx, prefix+"*.*.*", 0)
			if err != nil {
				return 0, err
			}
		}
		reservedBytes += int64(jobCount) * reservedBytesPerJob
	}
	return reservedBytes, nil
}

// getAccountUsage returns how much the account stores and may store. A negative limitBytes means that the account has no limit.
func (t *Tracker) getAccountUsage(ctx context.Context) (usedBytes, limitBytes int64, err error) {
	account, err := t.config.Client.GetAccountInfo(ctx)
	if err != nil {
		return 0, 0, err
	}
	replicaCount := int64(1)
	if t.config.Client.IsClustered() {
		jobsStream, err := t.config.Client.GetStreamInfo(ctx, t.config.Queues.Name)
		if err != nil {
			return 0, 0, err
		}
		replicaCount = int64(jobsStream.Config.Replicas)
	}

	// NATS counts every replica in the usage and in an account's limit, but only one replica in a tier's limit.
	if tier, ok := account.Tiers[fmt.Sprintf("R%d", replicaCount)]; ok {
		return int64(tier.Store) / replicaCount, tier.Limits.MaxStore, nil
	}
	limitBytes = account.Limits.MaxStore
	if limitBytes > 0 {
		limitBytes /= replicaCount
	}
	return int64(account.Store) / replicaCount, limitBytes, nil
}
