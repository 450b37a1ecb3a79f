package client_test

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// listModel stores random jobs of pipelines that no worker runs, and remembers what a list must show.
type listModel struct {
	t      *testing.T
	env    *testenv.Environment
	random *rand.Rand
	recs   []*store.StoredRecord
}

func pickValue[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// addJobs stores count jobs. Many have the same creation time, and some are much older than their messages.
func (m *listModel) addJobs(count int) {
	now := time.Now()
	changes := make([]store.Change, count)
	for i := range changes {
		request := job.Request{
			Pipeline: pickValue(m.random, "first", "second.v2"),
			ID:       fmt.Sprint(pickValue(m.random, "a", "B", "é.", "_"), len(m.recs)),
			User:     pickValue(m.random, "", "ann", "Ann", "o'%"),
			Input:    []byte("1"),
			Delay:    pickValue(m.random, 0, job.Duration(time.Hour)),
		}
		age := pickValue(m.random, 0, time.Microsecond, time.Duration(m.random.IntN(5000))*time.Millisecond, time.Minute)
		rec := &store.StoredRecord{Record: record.New(request, now.Add(-age))}
		rec.Batch = pickValue(m.random, "", "", "night@1", "nightly@1")
		changes[i] = store.Change{Record: rec, EnqueueStage: store.StageNew, DedicatedMessage: m.random.IntN(2) == 0}
		if rec.Wait != nil {
			changes[i].EnqueueAt = rec.Wait.Until
		}
		m.recs = append(m.recs, rec)
	}
	assert.NoError(m.t, errors.Join(m.env.Store.CommitAll(m.env.Ctx, changes)...))
}

// advanceJobs ends about half of the unfinished jobs, and replays about a third of the dead ones.
func (m *listModel) advanceJobs() {
	var changes []store.Change
	for _, rec := range m.recs {
		switch {
		case rec.State == job.Dead && m.random.IntN(3) == 0:
			rec.ResetForReplay(false, time.Now())
			changes = append(changes, store.Change{Record: rec, EnqueueStage: store.StageNew})
		case !rec.State.IsTerminal() && m.random.IntN(2) == 0:
			m.markEnded(rec)
			changes = append(changes, store.Change{Record: rec})
		}
	}
	assert.NoError(m.t, errors.Join(m.env.Store.CommitAll(m.env.Ctx, changes)...))
}

func (m *listModel) markEnded(rec *store.StoredRecord) {
	state := pickValue(m.random, job.Done, job.Done, job.Dead, job.Cancelled)
	rec.MarkTerminal(state, time.Now())
	if state == job.Dead {
		rec.MarkDead(job.Error{Type: job.Rejected, Message: "no"}, time.Now())
	}
	if state == job.Done {
		provider := pickValue(m.random, "gpt", "claude")
		rec.Steps = []record.StepRecord{{Name: "one", State: job.StepDone, Provider: provider, Output: record.Body{JSON: []byte("2")}}}
		rec.Degradation.Level = pickValue(m.random, "", job.Degraded)
	}
}

func (m *listModel) countUnfinished() (unfinishedCount int) {
	for _, rec := range m.recs {
		if !rec.State.IsTerminal() {
			unfinishedCount++
		}
	}
	return unfinishedCount
}

func (m *listModel) generateFilter() client.JobFilter {
	filter := client.JobFilter{Limit: pickValue(m.random, 0, 3, 8, 20, client.MaxJobPage)}
	pickTime := func() time.Time {
		return pickValue(m.random, m.recs...).CreatedAt.Add(pickValue(m.random, 0, time.Nanosecond))
	}
	for range m.random.IntN(4) {
		pickValue(m.random,
			func() { filter.User = pickValue(m.random, "ann", "o'%", "nobody") },
			func() { filter.Pipeline = pickValue(m.random, "first", "second.v2", "*") },
			func() {
				filter.State = pickValue(m.random, job.Pending, job.Waiting, job.Done, job.Dead, job.Cancelled)
			},
			func() { filter.Level = pickValue(m.random, job.Full, job.Degraded, job.Emergency) },
			func() { filter.Provider = "gpt" },
			func() { filter.Batch = "night" },
			func() { filter.Since = pickTime() },
			func() { filter.Until = pickTime() },
		)()
	}
	if !filter.Until.IsZero() && filter.Until.Before(filter.Since) {
		filter.Since, filter.Until = filter.Until, filter.Since
	}
	return filter
}

func matchesOptional[T comparable](expected, actual T) bool {
	var zero T
	return expected == zero || expected == actual
}

// listExpected returns the id and the state of each job that matches filter, newest first.
func (m *listModel) listExpected(filter client.JobFilter) (lines []string) {
	sorted := slices.SortedFunc(slices.Values(m.recs), func(a, b *store.StoredRecord) int {
		return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), strings.Compare(b.ID, a.ID))
	})
	for _, rec := range sorted {
		j := rec.ToJob()
		isMatch := matchesOptional(filter.User, j.User) && matchesOptional(filter.Pipeline, j.Pipeline) &&
			matchesOptional(filter.State, j.State) && matchesOptional(filter.Level, j.Level) &&
			matchesOptional(filter.Provider, j.ProviderUsed) && matchesOptional(filter.Batch, strings.TrimSuffix(rec.Batch, "@1"))
		isInPeriod := !j.CreatedAt.Before(filter.Since) && (filter.Until.IsZero() || j.CreatedAt.Before(filter.Until))
		if isMatch && isInPeriod {
			lines = append(lines, j.ID+" "+string(j.State))
		}
	}
	return lines
}

func (m *listModel) listActual(filter client.JobFilter) (lines []string) {
	for cursor := ""; ; {
		page, err := m.env.Client.Jobs(m.env.Ctx, filter, cursor)
		assert.NoError(m.t, err)
		assert.Equal(m.t, "the page is within the limit", len(page.Jobs) <= cmp.Or(filter.Limit, 50), true)
		for _, listed := range page.Jobs {
			lines = append(lines, listed.ID+" "+string(listed.State))
		}
		cursor = page.Next
		if cursor == "" {
			return lines
		}
	}
}

func TestJobs_MatchesModelForEveryFilterAndPageSize(t *testing.T) {
	t.Parallel()
	for name, startServer := range map[string]func(testing.TB) testenv.Server{
		"history":    testenv.StartEmbeddedServer,
		"no history": testenv.StartStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewOnServer(t, startServer(t), store.DefaultNamespace)
			model := &listModel{t: t, env: env, random: rand.New(rand.NewPCG(1, 2))}
			worker := env.StartWorker(testenv.WithFastReclaim(testenv.NewConfig(testenv.NewFake(nil))))
			model.addJobs(40)
			model.advanceJobs()
			if name == "history" {
				env.WaitUntilReclaimed(model.countUnfinished())
			}
			model.addJobs(15)
			model.advanceJobs()
			worker.Stop() // the later results are not archived
			model.addJobs(15)
			model.advanceJobs()

			for i := 0; i < 40 && !t.Failed(); i++ {
				filter := model.generateFilter()
				assert.DeepEqual(t, fmt.Sprintf("jobs for %+v", filter), model.listActual(filter), model.listExpected(filter))
			}
		})
	}
}

func TestJobs_ReplacesBodiesAboveOneKibibyteWithPreviews(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(testenv.NewFake(nil)))
	for _, size := range []int{1024, 1026, 100 << 10} {
		input := `"` + strings.Repeat("é", size/2-1) + `"`
		env.RunJob(job.Request{Pipeline: testenv.Pipeline, Input: []byte(input)})
		page, err := env.Client.Jobs(env.Ctx, client.JobFilter{Limit: 1}, "")
		assert.NoError(t, err)

		preview := `"` + strings.Repeat("é", 99) + "…"
		expected := [4]string{"", "", preview, preview}
		if size == 1024 {
			expected = [4]string{input, input, "", ""}
		}
		listed := page.Jobs[0]
		actual := [4]string{string(listed.Input), string(listed.Output), listed.InputPreview, listed.OutputPreview}
		assert.Equal(t, fmt.Sprintf("bodies and previews of %d bytes", size), actual, expected)
		assert.Equal(t, "events", len(listed.History), 0)
	}
}

func TestJobs_RejectsInvalidFilterAndCursor(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	for expectedText, filter := range map[string]client.JobFilter{
		`got "running"`: {State: "running"},
		`got "best"`:    {Level: "best"},
		"got -1":        {Limit: -1},
		"got 1001":      {Limit: client.MaxJobPage + 1},
		"got 257":       {User: strings.Repeat("x", job.MaxID+1)},
		"since must":    {Since: time.Unix(2, 0), Until: time.Unix(1, 0)},
	} {
		_, err := env.Client.Jobs(env.Ctx, filter, "")
		assertErrorContains(t, err, job.ErrInvalid, expectedText)
	}
	for _, cursor := range []string{"!", "e30x", "MQ"} {
		_, err := env.Client.Jobs(env.Ctx, client.JobFilter{}, cursor)
		assertErrorContains(t, err, job.ErrInvalid, "cursor")
	}
}
