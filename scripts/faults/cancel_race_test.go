//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

// cancelRace cancels 3% of the jobs at about the time of their successful reply, so that the two results compete.
type cancelRace struct {
	system *system
	// running is read-locked by each cancel, and protects isStopped.
	running   sync.RWMutex
	isStopped bool

	confirmedCount, lateCount atomic.Int64
}

func (s *system) startCancelRace(api *provider) *cancelRace {
	race := &cancelRace{system: s}
	api.setOnReply(func(name string, reply *fake.Reply) {
		// The producers cancel the percentiles below 2.
		percentile := hashToPercentile("cancel", name)
		if percentile < 2 || percentile >= 5 || reply.Status != 0 || api.countCalls(name) > 1 || !s.hasReturnedID(name) {
			return
		}
		offset := race.getReplyOffset()
		time.AfterFunc(reply.Delay+max(-offset, 0), func() { race.cancelJob(name) })
		reply.Delay += max(offset, 0)
	})
	return race
}

// getReplyOffset returns how long after the start of a cancel the reply is sent. It rises with each cancel that comes too late
// and falls with each that is confirmed, so it follows the offset at which both are equally likely on this machine.
func (r *cancelRace) getReplyOffset() time.Duration {
	const step = 10 * time.Millisecond
	return min(time.Duration(r.lateCount.Load()-r.confirmedCount.Load())*step, producerTimeout)
}

func (r *cancelRace) cancelJob(name string) {
	r.running.RLock()
	defer r.running.RUnlock()
	if r.isStopped {
		return
	}

	ctx, cancel := context.WithTimeout(r.system.t.Context(), producerTimeout)
	defer cancel()
	err := r.system.cancelAndRecord(ctx, r.system.client, name)
	if err == nil {
		r.confirmedCount.Add(1)
	} else if errors.Is(err, client.ErrTerminal) {
		r.lateCount.Add(1)
	}
}

// stopAfterBothOutcomes waits until a cancel and a reply have each come first, and then for the cancels in progress.
func (r *cancelRace) stopAfterBothOutcomes() {
	t := r.system.t
	t.Helper()
	formatCounts := func() string {
		return fmt.Sprintf("%d cancels that raced a reply were confirmed, and %d came too late", r.confirmedCount.Load(), r.lateCount.Load())
	}
	assert.WaitUntilNoError(t, getWaitTimeout(), func() error {
		if r.confirmedCount.Load() == 0 || r.lateCount.Load() == 0 {
			return errors.New(formatCounts() + ", expected at least 1 of each")
		}
		return nil
	})

	r.running.Lock()
	defer r.running.Unlock()
	r.isStopped = true
	t.Log(formatCounts())
}
