//go:build linux

package faults

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// stepProviders holds the provider of each step of a three-step pipeline.
type stepProviders [3]*provider

// startStepProviders starts providers whose first two steps always succeed.
func startStepProviders(t *testing.T, replyToThirdStep replyFunc) stepProviders {
	return stepProviders{startProvider(t, replyWithSuccess), startProvider(t, replyWithSuccess), startProvider(t, replyToThirdStep)}
}

// formatConfig returns a pipeline that passes the job's id from step to step, so a resumed third step needs the checkpoint.
func (p stepProviders) formatConfig() string {
	return fmt.Sprintf(`components:
  a: {kind: http, url: %q}
  b: {kind: http, url: %q}
  c: {kind: http, url: %q, timeout: 10m}
pipelines:
  %s:
    steps:
      - {name: one, use: [a]}
      - {name: two, use: [b], with: {id: "{{.steps.one.id}}"}}
      - {name: three, use: [c], with: {id: "{{.steps.two.id}}"}}
`, p[0].URL, p[1].URL, p[2].URL, pipelineName) + getShortLeaseSetting()
}

// assertCallCounts checks that actual is done, and that each step made the expected calls and has the output of its last one.
func (p stepProviders) assertCallCounts(t *testing.T, actual job.Job, expectedCounts [3]int) {
	t.Helper()
	p[2].requireDone(actual)
	for i, stepProvider := range p {
		step := fmt.Sprintf("step %d of job %s", i+1, actual.ID)
		expectedOutput := fmt.Sprintf(`{"id":%q,"call":%d}`, actual.ID, expectedCounts[i])
		assert.Equal(t, "calls of "+step, stepProvider.countCalls(actual.ID), expectedCounts[i])
		assert.Equal(t, "output of "+step, string(actual.Steps[i].Output), expectedOutput)
	}
}

func TestKill_RepeatsOnlyStepInProgress(t *testing.T) { runInEachLayout(t, testKillDuringThirdStep) }

func testKillDuringThirdStep(t *testing.T, layout serverLayout) {
	providers := startStepProviders(t, func(_ string, callNumber int) fake.Reply { return fake.Reply{Hang: callNumber == 1} })
	ids := newNames("job", 4)
	s := startSystem(t, layout, len(ids), providers.formatConfig())
	s.submitJobs(ids...)
	providers[2].waitForCalls(len(ids))

	s.worker.killProcess()
	s.worker.restartProcess()
	records := s.verifyExactlyOnce().records
	for _, id := range ids {
		providers.assertCallCounts(t, records[id], [3]int{1, 1, 2})
	}
}

func TestReplay_RepeatsOnlyFailedStep(t *testing.T) {
	t.Parallel()
	providers := startStepProviders(t, func(_ string, callNumber int) fake.Reply {
		if callNumber == 1 {
			return fake.Reply{Status: http.StatusUnprocessableEntity}
		}
		return fake.Reply{}
	})
	s := startSystem(t, embeddedServer, 2, providers.formatConfig())
	s.submitJobs("resumed", "restarted")
	for _, record := range s.verifyExactlyOnce().records {
		if record.State != job.Dead || record.Steps[0].Output == nil || record.Steps[1].Output == nil {
			t.Fatalf("expected a dead job with two finished steps, actual %s", formatJob(record))
		}
	}

	s.runWorkerCommand("dlq", "replay", "resumed")
	s.runWorkerCommand("dlq", "replay", "restarted", "--from-start")
	records := s.verifyExactlyOnce().records
	providers.assertCallCounts(t, records["resumed"], [3]int{1, 1, 2})
	providers.assertCallCounts(t, records["restarted"], [3]int{2, 2, 2})
}
