//go:build linux

package faults

import (
	"context"
	"encoding/csv"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const batchName = "night"

// startModelSystem starts a fake model, and a system whose pipeline sends the model each row's id as its prompt.
// It adds componentSettings to the model's component.
func startModelSystem(t *testing.T, concurrency int, componentSettings string, respond fake.Responder) (*system, *fake.Server) {
	t.Helper()
	model := fake.OpenAI(respond)
	model.Discard()
	t.Cleanup(model.Close)

	config := getSteadyLeaseSetting() + fmt.Sprintf(`
components: {model: {kind: openai, url: %q, model: m, %s}}
pipelines: {%s: {use: [model], prompt: "{{.input.id}}"}}
`, model.URL, componentSettings, pipelineName)
	return startSystem(t, embeddedServer, concurrency, config), model
}

// startFileSubmit starts "submit file" on a CSV file that has one row for each id.
func (s *system) startFileSubmit(ids []string, flags ...string) *node {
	s.t.Helper()
	path := s.writeFile("rows.csv", "id,note\n"+strings.Join(ids, ",007\n")+",007\n")
	args := append([]string{"file", pipelineName, path, "--batch", batchName, "--nats", s.getNATSURL()}, flags...)
	return startNode(s.t, "submit", args...)
}

// waitForBatch polls the batch until isExpected accepts it. The timeout is long enough for a whole batch of the full form.
func (s *system) waitForBatch(description string, isExpected func(client.Batch) bool) (batch client.Batch) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), selectByForm(time.Minute, 30*time.Minute))
	defer cancel()
	assert.NoError(s.t, proc.Poll(ctx, selectByForm(pollInterval, 200*time.Millisecond), func() (err error) {
		batch, err = s.client.Batch(ctx, batchName)
		if err == nil && !isExpected(batch) {
			return fmt.Errorf("expected a batch that is %s, actual %+v", description, batch)
		}
		return err
	}))
	return batch
}

func TestBatch_SurvivesLossOfSubmitterAndWorker(t *testing.T) {
	t.Parallel()
	const concurrency = 32
	ids := newNames("row", selectByForm(1500, 200_000))
	var mu sync.Mutex
	callCounts := map[string]int{}
	workerKilled := make(chan struct{})
	submitterKilled := make(chan struct{})
	s, model := startModelSystem(t, concurrency, "timeout: 10m", func(call fake.Call) fake.Reply {
		mu.Lock()
		callCounts[call.UserText]++
		mu.Unlock()

		// Blocking the later calls keeps the batch unfinished until each kill has happened.
		if call.N > len(ids)/3 {
			blockUntilClosed(t, workerKilled)
		}
		if call.N > len(ids)*9/10 {
			blockUntilClosed(t, submitterKilled)
		}
		return fake.Reply{Text: "answer to " + call.UserText, Delay: 5 * time.Millisecond}
	})
	secondWorker := s.startWorker(concurrency)

	outputPath := filepath.Join(s.directory, "answers.csv")
	start := time.Now()
	submitter := s.startFileSubmit(ids, "--out", outputPath)
	killAndRestartSubmitter := func() {
		submitter.killProcess()
		submitter.requireKilled()
		_, err := os.Stat(outputPath)
		assert.ErrorIs(t, "stat of an unfinished batch's output file", err, fs.ErrNotExist)
		submitter.startProcess()
	}
	stateAtFirstKill := s.waitForBatch("created", func(client.Batch) bool { return true }).State
	killAndRestartSubmitter()

	// Once every reply is stored and every slot is blocked, the number of calls that the kill interrupts is known.
	s.waitForBatch("one third done", func(batch client.Batch) bool {
		return batch.Done == len(ids)/3 && model.Count() == batch.Done+2*concurrency
	})
	secondWorker.killProcess()
	secondWorker.requireKilled()
	close(workerKilled)
	secondWorker.restartProcess()

	s.waitForBatch("two thirds done", func(batch client.Batch) bool { return batch.Done >= len(ids)*2/3 })
	killAndRestartSubmitter()
	close(submitterKilled)
	s.waitForBatch("done", func(batch client.Batch) bool { return batch.State == "done" })
	submitter.requireSuccessfulExit()
	elapsed := measureElapsed(start)

	requireAnswersInOrder(t, outputPath, ids)
	mu.Lock()
	defer mu.Unlock()
	for id, callCount := range callCounts {
		if callCount > 2 {
			t.Errorf("calls of %s: actual %d, expected at most 2", id, callCount)
		}
	}
	repeatCount := model.Count() - len(ids)
	assert.Equal(t, "repeated calls", repeatCount, concurrency)
	t.Logf("%d rows in order after %s; the submitter was killed in state %s and at two thirds", len(ids), elapsed, stateAtFirstKill)
	t.Logf("a worker with %d slots was killed at one third, and %d calls were repeated", concurrency, repeatCount)
}

// requireAnswersInOrder stops the test unless the CSV file at path has the model's answer for each id, in order.
func requireAnswersInOrder(t *testing.T, path string, ids []string) {
	t.Helper()
	content, err := os.ReadFile(path)
	assert.NoError(t, err)
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(string(content), "\ufeff"))).ReadAll()
	assert.NoError(t, err)
	if len(rows) != len(ids)+1 || len(rows[0]) < 4 || !slices.Equal(rows[0][:4], []string{"id", "note", "output", "state"}) {
		t.Fatalf("expected a header and %d rows, actual %d lines: %.200s", len(ids), len(rows), content)
	}

	for i, id := range ids {
		actual := rows[i+1][:4]
		expected := []string{id, "007", "answer to " + id, "done"}
		if !slices.Equal(actual, expected) {
			t.Fatalf("row %d: actual %q, expected %q", i+1, actual, expected)
		}
	}
}

func TestBatch_SingleJobPassesQueuedRows(t *testing.T) {
	t.Parallel()
	const callsPerSecond = 20
	singleIDs := newNames("single", selectByForm(3, 20))
	singleCalls := make(chan fake.Call, len(singleIDs))
	s, model := startModelSystem(t, 64, fmt.Sprintf("limits: {rpm: %d}", 60*callsPerSecond), func(call fake.Call) fake.Reply {
		if slices.Contains(singleIDs, call.UserText) {
			singleCalls <- call
		}
		return fake.Reply{Text: "ok"}
	})
	rowIDs := newNames("row", selectByForm(2000, 200_000))
	s.startFileSubmit(rowIDs)
	s.waitForBatch("running", func(batch client.Batch) bool {
		return batch.State == "running" && batch.Rows == len(rowIDs) && batch.Done >= callsPerSecond
	})

	var latencies []time.Duration
	maxCallsAhead := 0
	for _, id := range singleIDs {
		assert.NoError(t, model.Await(newTimeoutContext(t), model.Count()+callsPerSecond/4))
		start := time.Now()
		s.submitJobs(id)
		callCountAtSubmit := model.Count()
		select {
		case call := <-singleCalls:
			latencies = append(latencies, call.At.Sub(start).Round(time.Millisecond))
			maxCallsAhead = max(maxCallsAhead, call.N-1-callCountAtSubmit)
		case <-newTimeoutContext(t).Done():
			t.Fatalf("job %s has not started after %d of the batch's calls", id, model.Count()-callCountAtSubmit)
		}
	}
	s.waitUntilDone(singleIDs...)

	slices.Sort(latencies)
	t.Logf("behind %d rows at %d calls a second, %d single jobs reached the model in %s (median) and %s (worst), after at most %d calls",
		len(rowIDs), callsPerSecond, len(latencies), latencies[len(latencies)/2], slices.Max(latencies), maxCallsAhead)
	// The short form shares the machine with other tests, so it measures the wait only in calls to the model.
	if maxCallsAhead > callsPerSecond {
		t.Errorf("batch calls ahead of a single job: actual %d, expected at most %d", maxCallsAhead, callsPerSecond)
	}
	if *isFullForm {
		assertDurationAtMost(t, "time for a single job to start", slices.Max(latencies), time.Second)
	}
}
