//go:build linux

package faults

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// snapshot holds the producers' submissions and the contents of the streams and the history. Every map is keyed by job name.
type snapshot struct {
	submissions
	records     map[string]job.Job
	deadLetters map[string][]job.Job
	// results holds each job's result messages, in stream order.
	results map[string][]job.Job
	// deadLetterWriteCount includes the dead letters that have since been replayed or replaced.
	deadLetterWriteCount int

	// storedIDs holds, for a job with a generated id, the id of every record that has the job's name.
	storedIDs map[string][]string

	// historyRows holds the state of each of a job's rows. It is nil if the system has no history.
	historyRows map[string][]job.State
	// usageJobCount is the number of jobs that the usage totals count.
	usageJobCount int
}

// formatName returns a job's name, followed by its generated ids if it has any.
func (s snapshot) formatName(name string) string {
	return strings.Join(append([]string{name}, s.storedIDs[name]...), " = ")
}

// isPartialSubmit reports whether an unconfirmed submit may have stored the job's record without its dispatch message.
// No producer knows the id of such a job, so it is allowed to stay pending.
func (s snapshot) isPartialSubmit(name string) bool {
	record := s.records[name]
	return hasAutoID(name) && !s.isAccepted[name] && record.State == job.Pending && record.Attempts == 0 &&
		len(s.deadLetters[name])+len(s.results[name]) == 0
}

// findViolations describes every way in which a job did not reach a terminal state exactly once.
// A job may reach one more terminal state for each replay.
func (s snapshot) findViolations() (violations []string) {
	for name := range s.isAccepted {
		violation := s.findJobViolation(name)
		if violation != "" {
			violations = append(violations, s.formatName(name)+": "+violation)
		}
	}
	for _, messagesByName := range []map[string][]job.Job{s.deadLetters, s.results} {
		for name := range messagesByName {
			if _, ok := s.records[name]; !ok {
				violations = append(violations, name+": has a result or a dead letter, but no record")
			}
		}
	}
	for name := range s.historyRows {
		if s.results[name] == nil {
			violations = append(violations, name+": has a row in the history, but no result")
		}
	}
	slices.Sort(violations)

	if s.usageJobCount != len(s.results) {
		violations = append(violations, fmt.Sprintf("usage counts %d jobs, but %d have a result", s.usageJobCount, len(s.results)))
	}
	deadResultCount := s.countDeadResults()
	if deadResultCount != s.deadLetterWriteCount {
		violations = append(violations,
			fmt.Sprintf("%d dead letters were written for %d dead results", s.deadLetterWriteCount, deadResultCount))
	}
	return violations
}

func (s snapshot) countDeadResults() (count int) {
	for _, results := range s.results {
		for _, result := range results {
			if result.State == job.Dead {
				count++
			}
		}
	}
	return count
}

// findJobViolation describes the first violation of a submitted job. It returns "" if there is none.
func (s snapshot) findJobViolation(name string) string {
	record, isStored := s.records[name]
	isAccepted := s.isAccepted[name]
	deadLetters := s.deadLetters[name]
	results := s.results[name]
	isCancelConfirmed, isCancelRequested := s.isCancelConfirmed[name]

	switch {
	case !isStored && isAccepted:
		return "was accepted, but is not stored"
	case !isStored:
		return ""
	case len(s.storedIDs[name]) > 1:
		return fmt.Sprintf("is stored %d times", len(s.storedIDs[name]))
	case isAccepted && hasAutoID(name) && !slices.Contains(s.storedIDs[name], s.returnedIDs[name]):
		return "is not stored under the returned id " + s.returnedIDs[name]
	case s.isPartialSubmit(name):
		return ""
	case isCancelConfirmed && record.State != job.Cancelled:
		return "is not cancelled after a confirmed cancel: " + formatJob(record)
	case !isCancelRequested && record.State == job.Cancelled:
		return "is cancelled without a cancel request"
	case !record.State.IsTerminal():
		return "is not terminal: " + formatJob(record)
	case len(results) != 1+record.Replays:
		return fmt.Sprintf("has %d result messages: %s", len(results), formatJob(record))
	case !isSameOutcome(results[record.Replays], record):
		return fmt.Sprintf("has the result %s, but the record %s", formatJob(results[record.Replays]), formatJob(record))
	case record.State != job.Dead && len(deadLetters) > 0:
		return fmt.Sprintf("is %s, but has a dead letter", record.State)
	case record.State == job.Dead && len(deadLetters) != 1:
		return fmt.Sprintf("is dead with %d dead letters", len(deadLetters))
	case record.State == job.Dead && !isSameOutcome(deadLetters[0], record):
		return "has a dead letter that differs from its record"
	case s.historyRows != nil && !slices.Equal(s.historyRows[name], []job.State{record.State}):
		return fmt.Sprintf("is %s, but has the history rows %v", record.State, s.historyRows[name])
	}

	for i, result := range results[:record.Replays] {
		if result.State != job.Dead || result.Replays != i {
			return fmt.Sprintf("was replayed, but result %d is not a dead result with %d replays", i+1, i)
		}
	}
	return ""
}

func isSameOutcome(first, second job.Job) bool {
	return first.State == second.State && first.Replays == second.Replays &&
		first.EndedAt.Equal(second.EndedAt) && bytes.Equal(first.Output, second.Output)
}

func TestChecker_FindsEachViolation(t *testing.T) {
	const (
		generated = autoIDPrefix + "-generated"
		partial   = autoIDPrefix + "-partial"
	)
	endTime := time.Unix(1, 0)
	done := job.Job{State: job.Done, EndedAt: endTime, Output: []byte("1")}
	otherDone := job.Job{State: job.Done, EndedAt: endTime, Output: []byte("2")}
	dead := job.Job{State: job.Dead, EndedAt: endTime}
	replayed := job.Job{State: job.Done, EndedAt: endTime, Replays: 1}
	cancelled := job.Job{State: job.Cancelled, EndedAt: endTime}
	newValidSnapshot := func() snapshot {
		return snapshot{
			isAccepted: map[string]bool{
				"done": true, "dead": true, "replayed": true, "unconfirmed": false, generated: true, partial: false,
			},
			returnedIDs:       map[string]string{generated: "p-0"},
			isCancelConfirmed: map[string]bool{generated: true, "done": false},
			records: map[string]job.Job{
				"done": done, "dead": dead, "replayed": replayed, generated: cancelled, partial: {State: job.Pending},
			},
			storedIDs:   map[string][]string{generated: {"p-0"}, partial: {"q-0"}},
			deadLetters: map[string][]job.Job{"dead": {dead}},
			results:     map[string][]job.Job{"done": {done}, "dead": {dead}, "replayed": {dead, replayed}, generated: {cancelled}},
			historyRows: map[string][]job.State{
				"done": {job.Done}, "dead": {job.Dead}, "replayed": {job.Done}, generated: {job.Cancelled},
			},

			deadLetterWriteCount: 2,
			usageJobCount:        4,
		}
	}
	assert.DeepEqual(t, "violations of a valid snapshot", newValidSnapshot().findViolations(), nil)

	for expected, introduceViolation := range map[string]func(*snapshot){
		"was accepted, but is not stored": func(s *snapshot) { s.isAccepted["unconfirmed"] = true },
		"is not terminal":                 func(s *snapshot) { s.records["unconfirmed"] = job.Job{State: job.Waiting} },
		"has 0 result messages":           func(s *snapshot) { delete(s.results, "done") },
		"has 2 result messages":           func(s *snapshot) { s.results["done"] = []job.Job{done, done} },
		"but the record":                  func(s *snapshot) { s.records["done"] = otherDone },
		"is done, but has a dead letter":  func(s *snapshot) { s.deadLetters["done"] = []job.Job{dead} },
		"is dead with 0 dead letters":     func(s *snapshot) { delete(s.deadLetters, "dead") },
		"is dead with 2 dead letters":     func(s *snapshot) { s.deadLetters["dead"] = []job.Job{dead, dead} },
		"differs from its record":         func(s *snapshot) { s.deadLetters["dead"][0].EndedAt = endTime.Add(1) },
		"result 1 is not a dead result":   func(s *snapshot) { s.results["replayed"][0] = done },
		"but no record":                   func(s *snapshot) { s.results["unknown"] = []job.Job{done} },
		"is stored 2 times":               func(s *snapshot) { s.storedIDs[generated] = []string{"p-0", "r-0"} },
		"the returned id p-1":             func(s *snapshot) { s.returnedIDs[generated] = "p-1" },
		"after a confirmed cancel":        func(s *snapshot) { s.isCancelConfirmed["done"] = true },
		"without a cancel request":        func(s *snapshot) { delete(s.isCancelConfirmed, generated) },
		"3 dead letters were written":     func(s *snapshot) { s.deadLetterWriteCount++ },
		"q-0: is not terminal":            func(s *snapshot) { s.records[partial] = job.Job{State: job.Pending, Attempts: 1} },
		"history rows []":                 func(s *snapshot) { delete(s.historyRows, "done") },
		"history rows [dead]":             func(s *snapshot) { s.historyRows["replayed"][0] = job.Dead },
		"history rows [done done]":        func(s *snapshot) { s.historyRows["done"] = []job.State{job.Done, job.Done} },
		"history, but no result":          func(s *snapshot) { s.historyRows["unknown"] = []job.State{job.Done} },
		"usage counts 5 jobs":             func(s *snapshot) { s.usageJobCount++ },
		"q-1: is not terminal": func(s *snapshot) {
			s.isAccepted[partial] = true
			s.returnedIDs[partial] = "q-1"
			s.storedIDs[partial] = []string{"q-1"}
		},
	} {
		invalid := newValidSnapshot()
		introduceViolation(&invalid)
		assert.Contains(t, "violations", strings.Join(invalid.findViolations(), "\n"), expected)
	}
}

// Without conditional writes, a frozen worker that resumes finishes jobs that another worker has already finished.
// The checker must report that, or its silence in the other tests would prove nothing.
func TestChecker_DetectsUnconditionalWrites(t *testing.T) {
	t.Parallel()
	const concurrency = 8
	program := buildWorkerWithoutConditionalWrites(t)
	released := make(chan struct{})
	api := startProvider(t, func(string, int) fake.Reply { return blockUntilClosed(t, released) })
	c := startCluster(t, api.formatConfig("timeout: 10m")+getShortLeaseSetting())
	c.workerProgram = program
	c.addWorkers(1, concurrency)
	c.submitJobs(newNames("job", concurrency)...)
	api.waitForCalls(concurrency)

	c.worker.freezeProcess()
	c.addWorkers(1, concurrency)
	close(released)
	c.verifyExactlyOnce()

	c.worker.unfreezeProcess()
	c.worker.sendSIGTERM()
	c.worker.waitForExit()
	violations := c.takeFinalSnapshot().findViolations()
	assert.Contains(t, "violations", strings.Join(violations, "\n"), "has 2 result messages")
	t.Logf("%d violations among %d jobs", len(violations), concurrency)
}

// buildWorkerWithoutConditionalWrites builds a worker from patched sources, and returns the program's name.
// The patch renames the header that makes a write conditional, so that the server ignores it.
func buildWorkerWithoutConditionalWrites(t *testing.T) string {
	t.Helper()
	const (
		program        = "worker-unconditional"
		headerConstant = "jetstream.ExpectedLastSubjSeqHeader"
	)
	moduleRoot, err := proc.FindModuleRoot()
	assert.NoError(t, err)
	storeDirectory := filepath.Join(moduleRoot, "internal", "store")

	patchedPaths := map[string]string{}
	assert.NoError(t, filepath.WalkDir(storeDirectory, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(source, []byte(headerConstant)) {
			return err
		}
		patchedPaths[path] = filepath.Join(t.TempDir(), filepath.Base(path))
		patched := strings.ReplaceAll(string(source), headerConstant, "("+headerConstant+` + "-Ignored")`)
		return os.WriteFile(patchedPaths[path], []byte(patched), 0o600)
	}))
	if len(patchedPaths) == 0 {
		t.Fatalf("no source file under %s contains %s", storeDirectory, headerConstant)
	}

	overlay, err := jsonx.Marshal(map[string]map[string]string{"Replace": patchedPaths})
	assert.NoError(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	assert.NoError(t, os.WriteFile(overlayPath, overlay, 0o600))

	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-overlay", overlayPath,
		"-o", filepath.Join(binaryDirectory, program), "./cmd/worker")
	cmd.Dir = moduleRoot
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	return program
}
