package dlq

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

const (
	// initialWindowSize is how many jobs a replay sends before it has seen any result.
	initialWindowSize = 100
	// windowGrowthPerSuccess is how much each job that succeeds adds to the window.
	windowGrowthPerSuccess = 8
	// minDeadCount is how many jobs must have died again before their proportion can stop the replay.
	minDeadCount = 20
	// stallTimeout is how long a replay waits without any result. The jobs may only be slow or blocked,
	// so the window then grows by initialWindowSize.
	stallTimeout = 15 * time.Second
)

var errMostJobsDied = errors.New("most replayed jobs died again")

// replayWindow limits how many replayed jobs are in flight, so that a replay can stop early if most of them die again.
type replayWindow struct {
	// resultArrived is signalled after each result of a job in flight.
	resultArrived chan struct{}

	mu sync.Mutex
	// inFlight holds the ids of the replayed jobs that have no result yet.
	inFlight map[string]bool
	// baseSize is the size of the window without its growth from successes.
	baseSize             int
	doneCount, deadCount int
	// hasStalled means that stallTimeout has passed once. The jobs in flight then no longer count as possible successes.
	hasStalled bool
}

func newReplayWindow() *replayWindow {
	return &replayWindow{resultArrived: make(chan struct{}, 1), inFlight: map[string]bool{}, baseSize: initialWindowSize}
}

// recordResult counts the result of job id, if this replay sent that job.
func (w *replayWindow) recordResult(id string, state job.State) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.inFlight[id] {
		return
	}
	delete(w.inFlight, id)
	if state == job.Dead {
		w.deadCount++
	} else {
		w.doneCount++
	}

	select {
	case w.resultArrived <- struct{}{}:
	default:
	}
}

// waitForAdmission waits until the window admits at least one of deadLetters, and returns how many, counted from the first.
// It returns errMostJobsDied if the replay must stop.
func (w *replayWindow) waitForAdmission(ctx context.Context, deadLetters []*store.DeadLetter) (int, error) {
	for {
		admittedCount, err := w.admitJobs(deadLetters)
		if admittedCount > 0 || err != nil {
			return admittedCount, err
		}
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-w.resultArrived:
		case <-time.After(stallTimeout):
			w.recordStall()
		}
	}
}

// admitJobs is waitForAdmission without the wait. It marks the admitted jobs as in flight.
func (w *replayWindow) admitJobs(deadLetters []*store.DeadLetter) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	possibleSuccessCount := len(w.inFlight)
	if w.hasStalled {
		possibleSuccessCount = 0
	}
	if w.deadCount >= minDeadCount && w.deadCount > w.doneCount+possibleSuccessCount {
		return 0, errMostJobsDied
	}
	// Failures arrive in bursts, so while they are the majority no job is sent until the remaining results are known.
	if w.deadCount > w.doneCount && possibleSuccessCount > 0 {
		return 0, nil
	}

	freeCount := max(w.baseSize+windowGrowthPerSuccess*w.doneCount-len(w.inFlight), 0)
	admitted := deadLetters[:min(freeCount, len(deadLetters))]
	for _, deadLetter := range admitted {
		w.inFlight[deadLetter.ID] = true
	}
	return len(admitted), nil
}

func (w *replayWindow) recordStall() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.baseSize += initialWindowSize
	w.hasStalled = true
}

// removeJob stops waiting for the result of job id, which was admitted but not replayed.
func (w *replayWindow) removeJob(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.inFlight, id)
}
