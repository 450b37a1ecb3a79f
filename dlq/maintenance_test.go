package dlq_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestRedrive_FollowsRecovery(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	var isDown atomic.Bool
	isDown.Store(true)
	component := newSwitchableFake(&isDown)
	cfg := testenv.NewConfig(component)
	cfg.DLQ.RedriveAfter = 200 * time.Millisecond
	env.StartWorkers(2, cfg)
	synchronous := testenv.NewRequest("synchronous")
	synchronous.Synchronous = true
	env.SubmitAll(synchronous, testenv.NewRequest("rejected"), testenv.NewRequest("transient"), testenv.NewRequest("failing"))
	for id, expected := range map[string]bool{"synchronous": false, "rejected": false, "transient": true, "failing": true} {
		assert.Equal(t, "will_retry of "+id, *env.WaitForJobs(job.Dead, id).WillRetry, expected)
	}
	diedAt := env.GetRecord("transient").EndedAt

	isDown.Store(false)
	assert.WaitUntilEqual(t, "the failing job has used all its redrives", func() bool {
		// Each redrive needs a successful call after the job's latest failure.
		assert.Equal(t, "state of a new job", env.RunJob(testenv.NewRequest("")).State, job.Done)
		rec := env.GetRecord("failing")
		return rec.State == job.Dead && !rec.WillRetry
	}, true)
	result := env.WaitForJobs(job.Done, "transient")
	assert.Equal(t, "redriven before RedriveAfter", result.EndedAt.Sub(diedAt) < cfg.DLQ.RedriveAfter, false)
	for id, expected := range map[string]int{"synchronous": 3, "rejected": 1, "transient": 4, "failing": 12} {
		assert.Equal(t, "calls of "+id, len(component.Calls(id)), expected)
	}
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 3)
}

func TestRedrive_IsNotPlannedPastDeadline(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFailingFake("down")))
	request := testenv.NewRequest("a")
	request.Deadline = job.Duration(30 * time.Second) // The default RedriveAfter is a minute.
	env.SubmitAll(request)

	assert.Equal(t, "will_retry", *env.WaitForJobs(job.Dead, "a").WillRetry, false)
}

func TestRunMaintenance_PurgesDeadLettersOlderThanKeep(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	cfg := testenv.NewConfig(newSwitchableFake(new(atomic.Bool)))
	cfg.DLQ.Keep = 500 * time.Millisecond
	cfg.DLQ.RedriveAfter = time.Millisecond // This shortens the interval between rounds.
	env.StartWorker(cfg)

	env.Submit("rejected")
	assert.WaitUntilEqual(t, "dead letters written", env.CountDeadLetterWrites, 1)
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 0)
}
