package engine_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// A seed determines the pipeline and the outcome of each call. Backoff jitter and the order of concurrent calls still vary.
func TestAdvance_RandomPipelinesKeepInvariants(t *testing.T) {
	t.Parallel()
	jobCountByLevel := map[job.Level]int{}
	for seed := range uint64(400) {
		synctest.Test(t, func(t *testing.T) {
			sim := newSimulation(t, seed)
			for jobIndex := range 4 { // Later jobs encounter the breakers that earlier jobs opened.
				rec := newPendingRecord(strconv.Itoa(jobIndex), `{}`)
				rec.CreatedAt = time.Now()
				sim.answeredBy = map[string]entryKey{}
				sim.savedOutputs = map[string]string{}

				level := sim.runJob(rec)
				jobCountByLevel[level]++
				if rec.State == job.Dead && jobIndex%2 == 0 {
					rec.ResetForReplay(false, time.Now())
					sim.runJob(rec)
				}
			}
		})
	}

	const minJobCount = 20
	for _, level := range []job.Level{job.Full, job.Degraded, job.Minimal, job.Emergency} {
		if jobCountByLevel[level] < minJobCount {
			t.Errorf("jobs with level %s: actual %d, expected at least %d", level, jobCountByLevel[level], minJobCount)
		}
	}
}

// runJob advances rec as a worker would until it is terminal, checks the invariants, and returns its expected level.
func (sim *simulation) runJob(rec *record.Record) job.Level {
	const maxAdvanceCount = 2000
	sim.callCounts = map[entryKey]callCounters{}
	saveRecord := func() error {
		sim.mu.Lock()
		defer sim.mu.Unlock()
		for _, progress := range rec.Steps {
			sim.savedOutputs[progress.Name] = string(progress.Output.JSON)
		}
		return nil
	}

	for advanceCount := 0; rec.State != job.Done && rec.State != job.Dead; advanceCount++ {
		if advanceCount == maxAdvanceCount {
			sim.t.Fatalf("seed %d: job %s is not terminal after %d advances: %+v", sim.seed, rec.ID, advanceCount, rec.Wait)
		}
		sim.engine.Advance(sim.t.Context(), rec, time.Now(), nil, saveRecord)
		_ = saveRecord()

		if rec.State == job.Waiting {
			delay := time.Until(rec.Wait.Until)
			if len(rec.Wait.For) > 0 {
				delay = time.Second
			}
			time.Sleep(delay)
		}
	}

	synctest.Wait()
	sim.checkCallLimits()
	sim.checkSteps(rec)
	return sim.checkLevel(rec)
}

// checkCallOrder checks that the step of a starting call is unfinished, that the outputs of its dependencies are stored
// and in request, and that no step which depends on it has started. The caller holds sim.mu.
func (sim *simulation) checkCallOrder(key entryKey, request *handlers.Request) {
	if _, ok := sim.answeredBy[key.step]; ok {
		sim.reportErrorf("%v was called after its step had finished", key)
	}

	for _, name := range sim.listDependencies(key.step) {
		received := request.Steps[name]
		provider, isAnswered := sim.answeredBy[name]
		switch {
		case isAnswered && (sim.savedOutputs[name] != provider.getOutput() || string(received) != provider.getOutput()):
			sim.reportErrorf("%v received %s from step %s and %q is stored, expected both to be %s",
				key, received, name, sim.savedOutputs[name], provider.getOutput())
		case !isAnswered && (received != nil || !sim.steps[sim.getStepIndex(name)].Optional):
			sim.reportErrorf("%v received %q from step %s, which has not been answered", key, received, name)
		}
	}

	for other := range sim.callCounts {
		if slices.Contains(sim.listDependencies(other.step), key.step) {
			sim.reportErrorf("%v was called after %v, which depends on it", key, other)
		}
	}
}

// checkCallLimits checks the attempts and repairs of each entry, and the number of agents of each step.
func (sim *simulation) checkCallLimits() {
	const maxRepairs, maxAgents = 3, 3
	agentsByStep := map[string][]string{}
	for key, counters := range sim.callCounts {
		maxAttempts := sim.cfg.Components[key.component].Retry.Attempts
		if _, ok := sim.breakerStore.values[key.component]; ok { // The breaker has opened, which can refund one attempt.
			maxAttempts++
		}
		if counters.attempts > maxAttempts || counters.repairs > maxRepairs {
			sim.reportErrorf("%v: actual %+v, expected at most %d attempts and %d repairs", key, counters, maxAttempts, maxRepairs)
		}

		// An agent that made only probes and throttled calls does not count as assigned.
		if counters.attempts+counters.repairs > 0 && !slices.Contains(agentsByStep[key.step], key.agent) {
			agentsByStep[key.step] = append(agentsByStep[key.step], key.agent)
		}
	}

	for stepName, agents := range agentsByStep {
		if len(agents) > maxAgents {
			sim.reportErrorf("agents of step %s: actual %v, expected at most %d", stepName, agents, maxAgents)
		}
	}
}

// checkSteps checks that each step in rec holds the output of the entry that answered it, and that no required step is skipped.
func (sim *simulation) checkSteps(rec *record.Record) {
	for i, progress := range rec.Steps {
		expected, isAnswered := sim.answeredBy[progress.Name]
		actual := entryKey{step: progress.Name, agent: progress.Agent, component: progress.Provider}
		hasExpectedOutput := actual == expected && string(progress.Output.JSON) == expected.getOutput()
		if isAnswered != (progress.State == job.StepDone) || isAnswered && !hasExpectedOutput {
			sim.reportErrorf("job %s: actual step %+v, expected the answer of %v", rec.ID, progress, expected)
		}
		if !isAnswered && !sim.steps[i].Optional && (progress.State == job.StepSkipped || rec.State == job.Done) {
			sim.reportErrorf("job %s skipped the required step %s", rec.ID, progress.Name)
		}
	}
}

// checkLevel checks the level, the notice and the partial flag of a terminal job, and returns the expected level.
func (sim *simulation) checkLevel(rec *record.Record) job.Level {
	view := rec.ToJob()
	expected := job.Emergency
	if rec.State == job.Done {
		expected = sim.computeExpectedLevel()
		answeredCount := len(sim.answeredBy)
		if answeredCount == 0 || view.Partial != (answeredCount < len(sim.steps)) {
			sim.reportErrorf("job %s is done with partial=%v, and %d of %d steps were answered",
				rec.ID, view.Partial, answeredCount, len(sim.steps))
		}
	}

	if view.Level != expected || (view.Notice == "") != (expected == job.Full) {
		sim.reportErrorf("job %s: actual level %s with notice %q, expected %s for the answers %v",
			rec.ID, view.Level, view.Notice, expected, sim.answeredBy)
	}
	return expected
}

// computeExpectedLevel derives the level of a done job from the calls that the handlers received, without its record.
func (sim *simulation) computeExpectedLevel() job.Level {
	getRole := func(key entryKey) job.Role { return sim.cfg.Components[key.component].Handler.Traits().Role }

	level := job.Full
	var toolStepCount, skippedToolStepCount int
	for _, step := range sim.steps {
		firstChoice := sim.getFirstChoice(step, "")
		provider, isAnswered := sim.answeredBy[step.Name]
		if provider != firstChoice {
			level = job.Degraded
		}
		for _, preferred := range []entryKey{firstChoice, sim.getFirstChoice(step, provider.agent)} {
			if isAnswered && getRole(preferred) == job.RoleModel && preferred.component != provider.component {
				return job.Minimal
			}
		}
		if getRole(firstChoice) == job.RoleTool {
			toolStepCount++
			if !isAnswered {
				skippedToolStepCount++
			}
		}
	}

	if toolStepCount >= 2 && skippedToolStepCount > toolStepCount-skippedToolStepCount {
		return job.Minimal
	}
	return level
}

// getFirstChoice returns the first entry of agentName's chain for step, or the step's first entry if agentName is empty.
func (sim *simulation) getFirstChoice(step config.Step, agentName string) entryKey {
	for _, agent := range sim.cfg.Agents {
		if slices.Contains(agent.Can, step.Needs) && (agentName == "" || agentName == agent.Name) {
			return entryKey{step: step.Name, agent: agent.Name, component: agent.Use[0].Component}
		}
	}
	return entryKey{step: step.Name, component: step.Use[0].Component}
}
