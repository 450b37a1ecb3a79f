//go:build linux

package upgrade

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

const (
	finishedRowCount = 1000
	halfRunRowCount  = 100
	bulkRowCount     = 20_000
	// minAcceptedJobs is how many jobs the producers have submitted when the old worker is killed.
	minAcceptedJobs = 3000
	producerCount   = 32
	migrationKills  = 5

	migrationStartedLine  = "migrating the stored jobs"
	migrationFinishedLine = "migrated the stored jobs"
	workerStartedLine     = "worker started"
)

// newRequest returns job number index of the load. Those without an id are stored in record groups.
func newRequest(index int) (job.Request, input) {
	request := job.Request{Pipeline: "work"}
	text := fmt.Sprint("small-", index)
	switch {
	case index%200 == 0:
		text = fmt.Sprint("large-", index, strings.Repeat(" padding", 20_000))
	case index%50 == 1:
		text = fmt.Sprint("dead-", index)
	case index%50 == 2:
		text = fmt.Sprint("retried-", index)
	case index%50 == 3:
		request.Delay = job.Duration(10 * time.Second)
	case index%4 == 0:
		request.ID = fmt.Sprint("job-", index)
	}
	request.Input = []byte(`{"text":"` + text + `"}`)
	return request, input{Text: text}
}

// postJob returns the job's id, or "" if the worker has not accepted it.
func (s *system) postJob(request job.Request) (id string) {
	body, _ := json.Marshal(request) // a request always encodes
	response, err := http.Post("http://"+s.httpAddress+"/jobs", "application/json", bytes.NewReader(body))
	if err != nil {
		return ""
	}
	defer response.Body.Close()

	var accepted job.Job
	if response.StatusCode >= http.StatusMultipleChoices || json.NewDecoder(response.Body).Decode(&accepted) != nil {
		return ""
	}
	return accepted.ID
}

// killUnderLoad submits jobs until it has killed w, and returns the input of each that was accepted.
func (s *system) killUnderLoad(w worker) (inputsByID map[string]input) {
	inputsByID = map[string]input{}
	var mu sync.Mutex
	var nextIndex atomic.Int64
	var producers sync.WaitGroup
	for range producerCount {
		producers.Go(func() {
			for {
				request, jobInput := newRequest(int(nextIndex.Add(1)))
				id := s.postJob(request)
				if id == "" {
					return
				}
				mu.Lock()
				inputsByID[id] = jobInput
				if len(inputsByID) == minAcceptedJobs {
					w.Signal(syscall.SIGKILL)
				}
				mu.Unlock()
			}
		})
	}
	producers.Wait()
	w.Stop(syscall.SIGKILL)
	assert.Equal(s.t, "the producers have reached their job count", len(inputsByID) >= minAcceptedJobs, true)
	return inputsByID
}

func (s *system) openConnection() (*nats.Conn, jetstream.JetStream) {
	conn, err := nats.Connect(s.getNATSURL(), nats.NoReconnect())
	assert.NoError(s.t, err)
	s.t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	assert.NoError(s.t, err)
	return conn, js
}

func (s *system) countSubjects(js jetstream.JetStream, streamName, filter string) map[string]uint64 {
	stream, err := js.Stream(s.t.Context(), streamName)
	assert.NoError(s.t, err)
	info, err := stream.Info(s.t.Context(), jetstream.WithSubjectFilter(filter))
	assert.NoError(s.t, err)
	return info.State.Subjects
}

// killDuringMigration starts and kills workers, each at a random time after it has copied more records.
func (s *system) killDuringMigration(newRelease release) {
	interruptionCount := 0
	var lastCursor []byte
	for range migrationKills {
		w := s.startWorker(newRelease)
		s.waitForLogLine(w, migrationStartedLine, workerStartedLine)
		_, js := s.openConnection()
		jobsStream, err := js.Stream(s.t.Context(), "HOLDFAST_JOBS")
		assert.NoError(s.t, err)
		s.waitUntil("the migration has advanced", func() bool {
			cursor, err := jobsStream.GetLastMsgForSubject(s.t.Context(), "holdfast._v.+.migration.cursor")
			if err != nil || bytes.Equal(cursor.Data, lastCursor) {
				return w.findLogLine(workerStartedLine) != ""
			}
			lastCursor = cursor.Data
			return true
		})
		time.Sleep(rand.N(50 * time.Millisecond))
		w.Stop(syscall.SIGKILL)
		if w.findLogLine(migrationStartedLine) != "" && w.findLogLine(migrationFinishedLine) == "" {
			interruptionCount++
		}
	}
	s.t.Logf("%d kills have interrupted the migration", interruptionCount)
	assert.Equal(s.t, "a kill has interrupted the migration", interruptionCount > 0, true)
}

// verifyJobs waits for each accepted job, and checks its state and its output.
func verifyJobs(t *testing.T, s *system, c *client.Client, inputsByID map[string]input) {
	ctx := s.newContext()
	for id, jobInput := range inputsByID {
		result, err := c.Wait(ctx, id)
		assert.NoError(t, err)
		if jobInput.getKind() == "dead" {
			assert.Equal(t, "state of "+id, result.State, job.Dead)
			_, err := c.DeadLetter(ctx, id)
			assert.NoError(t, err)
			continue
		}
		assert.Equal(t, "state of "+id, result.State, job.Done)
		assert.Equal(t, "the output of "+id+" equals its input", string(result.Output) == `{"text":"`+jobInput.Text+`"}`, true)
	}
}

// verifyListAndUsage checks that the list has each accepted job once, and that the usage counts each job once.
func verifyListAndUsage(t *testing.T, s *system, c *client.Client, inputsByID map[string]input, workJobCount int) {
	ctx := s.newContext()
	assert.WaitUntilNoError(t, waitTimeout, func() error {
		totals, err := c.Usage(ctx, client.UsageQuery{By: "pipeline"})
		actual := map[string]int64{}
		for _, total := range totals {
			actual[total.Group] = total.Jobs
		}
		expected := map[string]int64{"bulk": bulkRowCount, "rows": finishedRowCount + halfRunRowCount, "work": int64(workJobCount)}
		if err == nil && !maps.Equal(actual, expected) {
			err = fmt.Errorf("jobs in the usage: actual %v, expected %v", actual, expected)
		}
		return err
	})

	listedCounts := map[string]int{}
	for cursor, hasMore := "", true; hasMore; hasMore = cursor != "" {
		page, err := c.Jobs(ctx, client.JobFilter{Pipeline: "work", Limit: 100}, cursor)
		assert.NoError(t, err)
		for _, listed := range page.Jobs {
			listedCounts[listed.ID]++
		}
		cursor = page.Next
	}
	for id := range inputsByID {
		assert.Equal(t, "occurrences in the list of "+id, listedCounts[id], 1)
	}
}

// verifyRerun checks that submitting the finished batch again makes no call, and writes the same results.
func verifyRerun(t *testing.T, s *system, p *provider, newRelease release, args ...string) {
	outputPath := filepath.Join(t.TempDir(), "rerun.jsonl")
	s.submitFile(newRelease, "rows", "finished", append(args, "--out", outputPath)...)
	assert.Equal(t, "calls for the finished batch", p.countCalls("finished"), finishedRowCount)

	expected, err := os.ReadFile(filepath.Join(s.directory, "finished-out.jsonl"))
	assert.NoError(t, err)
	actual, err := os.ReadFile(outputPath)
	assert.NoError(t, err)
	assert.DeepEqual(t, "results of the finished batch", strings.Split(string(actual), "\n"), strings.Split(string(expected), "\n"))
}

func TestUpgrade(t *testing.T) {
	oldRelease, newRelease := buildReleases(t)
	t.Run("a data directory that was killed under load", func(t *testing.T) { testKilledDataDirectory(t, oldRelease, newRelease) })
	t.Run("submit file with its own worker", func(t *testing.T) {
		p := startProvider(t)
		s := newSystem(t)
		s.writeFile("holdfast.yaml", p.formatConfig())
		s.writeRows("finished", finishedRowCount, "")
		s.submitFile(oldRelease, "rows", "finished", "--config", "holdfast.yaml", "--out", "finished-out.jsonl")
		verifyRerun(t, s, p, newRelease, "--config", "holdfast.yaml")
	})
}

func testKilledDataDirectory(t *testing.T, oldRelease, newRelease release) {
	p := startProvider(t)
	s := newSystem(t)
	natsFlag := "--nats=" + s.getNATSURL()
	s.writeFile("holdfast.yaml", p.formatConfig())
	s.writeRows("finished", finishedRowCount, "")
	s.writeRows("half", halfRunRowCount, "")
	s.writeRows("bulk", bulkRowCount, strings.Repeat(" padding", 128))

	oldWorker := s.startWorker(oldRelease)
	s.waitForLogLine(oldWorker, workerStartedLine)
	s.submitFile(oldRelease, "rows", "finished", natsFlag, "--out", "finished-out.jsonl")
	s.submitFile(oldRelease, "bulk", "bulk", natsFlag, "--out", "bulk-out.jsonl")
	s.submitFile(oldRelease, "rows", "half", natsFlag)
	s.waitUntil("half of the batch has run", func() bool { return p.countCalls("half") > halfRunRowCount/2 })
	s.assertCommandFails("stop every worker", newRelease, "worker", natsFlag, "--http", "off")
	s.assertCommandFails("start a worker of this release", newRelease, "submit", "get", "job-4", natsFlag)
	inputsByID := s.killUnderLoad(oldWorker)
	isGrouped := func(id string) bool { return strings.Contains(id, "--") }
	assert.Equal(t, "a job is in a record group", slices.ContainsFunc(slices.Collect(maps.Keys(inputsByID)), isGrouped), true)

	p.hasRecovered.Store(true)
	oldConfig := p.formatConfig()
	s.writeFile("old.yaml", oldConfig)
	s.writeFile("holdfast.yaml", oldConfig+"reclaim_after: 4s\n")
	s.killDuringMigration(newRelease)
	s.assertCommandFails("upgrade", oldRelease, "worker", "--config", "old.yaml", "--listen", "off", "--http", "off")
	newWorker := s.startWorker(newRelease)
	s.waitForLogLine(newWorker, workerStartedLine)
	t.Log(newWorker.findLogLine(migrationFinishedLine))
	s.assertCommandFails("upgrade", oldRelease, "submit", "get", "job-4", natsFlag)

	conn, js := s.openConnection()
	c, err := client.New(t.Context(), conn, client.Options{})
	assert.NoError(t, err)
	defer c.Close()
	verifyJobs(t, s, c, inputsByID)
	verifyRerun(t, s, p, newRelease, natsFlag)
	s.submitFile(newRelease, "rows", "half", natsFlag, "--out", "half-out.jsonl")

	// Once no record remains, every job and every webhook has ended, and only the history has them.
	jobsStream, err := js.Stream(t.Context(), "HOLDFAST_JOBS")
	assert.NoError(t, err)
	s.waitUntil("every record is reclaimed", func() bool {
		_, err := jobsStream.GetLastMsgForSubject(t.Context(), "holdfast._j.>")
		return errors.Is(err, jetstream.ErrMsgNotFound)
	})
	verifyJobs(t, s, c, inputsByID)
	verifyRerun(t, s, p, newRelease, natsFlag)
	for id := range inputsByID {
		assert.Equal(t, "distinct webhooks of "+id, p.countWebhooks(id), 1)
	}

	// A job may have been stored although the kill prevented the reply, so the results give the number of jobs.
	workJobCount := len(s.countSubjects(js, "HOLDFAST_RESULTS", "holdfast.results.work.*"))
	resultCounts := s.countSubjects(js, "HOLDFAST_RESULTS", ">")
	assert.Equal(t, "jobs with a result", len(resultCounts), workJobCount+finishedRowCount+halfRunRowCount+bulkRowCount)
	for subject, count := range resultCounts {
		assert.Equal(t, "results on "+subject, count, 1)
	}
	verifyListAndUsage(t, s, c, inputsByID, workJobCount)
}
