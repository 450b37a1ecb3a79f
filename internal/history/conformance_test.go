package history_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

// fixture is an empty history. Tests write to archive, and use service for everything that a client can do.
type fixture struct {
	database history.Database
	archive  history.Archive
	service  history.Service
}

var conformanceTests = map[string]func(*testing.T, fixture){
	"Append_ChecksProgress":        testAppendChecksProgress,
	"Append_OneConcurrentCallWins": testConcurrentAppend,
	"Append_ReplacesRows":          testAppendReplacesRows,
	"Append_PreservesText":         testAppendPreservesText,
	"Append_SeparatesNamespaces":   testNamespaces,
	"FindIDs_ManyIDs":              testManyIDs,
	"GetJobs_OmitsLargeBodies":     testLargeBodies,
	"ListJobs_FiltersAndPages":     testListJobs,
	"SumUsage_SelectsMinutes":      testSumUsage,
	"SumUsage_IsExact":             testSumUsageIsExact,
	"DeleteJobs_KeepsLaterEnding":  testDeleteJobs,
	"DeleteBatch_MatchesKey":       testDeleteBatch,
	"DeleteExpired_HonorsLimit":    testExpiry,
}

func TestConformance_SQLite(t *testing.T) {
	runConformanceTests(t, func(t *testing.T) fixture { return newLocalFixture(openSQLite(t)) })
}

func TestConformance_PostgreSQL(t *testing.T) {
	postgres := testpostgres.Start(t)
	runConformanceTests(t, func(t *testing.T) fixture { return newLocalFixture(openDatabase(t, postgres.CreateDatabase(t))) })
}

func TestConformance_Remote(t *testing.T) {
	for _, maxPayload := range []int32{1 << 20, 8 << 10} {
		t.Run(fmt.Sprintf("max_payload=%d", maxPayload), func(t *testing.T) {
			runConformanceTests(t, func(t *testing.T) fixture {
				f := newLocalFixture(openSQLite(t))
				f.service = history.NewRemote(serveDatabase(t, f.database, maxPayload), "main", testDatabaseID)
				return f
			})
		})
	}
}

func newLocalFixture(database history.Database) fixture {
	archive := database.GetArchive("main")
	return fixture{database: database, archive: archive, service: archive}
}

func runConformanceTests(t *testing.T, newFixture func(*testing.T) fixture) {
	for name, test := range conformanceTests {
		t.Run(name, func(t *testing.T) { test(t, newFixture(t)) })
	}
}

func (f fixture) assertFoundIDs(t *testing.T, ids, expected []string) {
	t.Helper()
	actual, err := f.service.FindIDs(t.Context(), ids)
	assert.NoError(t, err)
	assertEqual(t, "FindIDs", slices.Sorted(slices.Values(actual)), slices.Sorted(slices.Values(expected)))
}

func (f fixture) assertJobs(t *testing.T, ids []string, expected ...history.Job) {
	t.Helper()
	actual, err := f.service.GetJobs(t.Context(), ids)
	assert.NoError(t, err)
	compareIDs := func(a, b history.Job) int { return strings.Compare(a.ID, b.ID) }
	slices.SortFunc(actual, compareIDs)
	slices.SortFunc(expected, compareIDs)
	if !slices.EqualFunc(actual, expected, isSameJob) {
		t.Errorf("GetJobs returned %d jobs, expected %d", len(actual), len(expected))
		assertEqual(t, "GetJobs", actual, expected)
	}
}

func isSameJob(a, b history.Job) bool {
	return a.ID == b.ID && bytes.Equal(a.Private, b.Private) && bytes.Equal(a.Result, b.Result) &&
		bytes.Equal(a.Input, b.Input) && (a.Input == nil) == (b.Input == nil)
}

// assertList reads every page of filter, and compares the positions with those of expectedRows.
func (f fixture) assertList(t *testing.T, filter history.Filter, pageSize int, expectedRows ...history.Row) {
	t.Helper()
	var actual, expected []history.Position
	for _, row := range expectedRows {
		expected = append(expected, history.Position{CreatedAt: row.CreatedAt, ID: row.ID})
	}
	slices.SortFunc(expected, history.Position.Compare)

	var after history.Position
	for len(actual) <= len(expected) {
		page, err := f.service.ListJobs(t.Context(), filter, after, pageSize)
		assert.NoError(t, err)
		assertEqual(t, "page size", len(page), min(pageSize, len(expected)-len(actual)))
		actual = append(actual, page...)
		if len(page) < pageSize {
			break
		}
		after = page[len(page)-1]
	}
	assertEqual(t, fmt.Sprintf("ListJobs(%+v)", filter), actual, expected)
}

func (f fixture) assertUsage(t *testing.T, query history.UsageQuery, expected ...history.UsageTotal) {
	t.Helper()
	actual, err := f.service.SumUsage(t.Context(), query)
	assert.NoError(t, err)
	assertEqual(t, fmt.Sprintf("SumUsage(%+v)", query), actual, expected)
}

func (f fixture) assertProgress(t *testing.T, expected history.Progress) {
	t.Helper()
	actual, err := f.service.GetProgress(t.Context())
	assert.NoError(t, err)
	assertEqual(t, "GetProgress", actual, expected)
}

func newUserUsage(minute time.Time, total history.UsageTotal) history.UsageDelta {
	return history.UsageDelta{Dimension: history.ByUser, Minute: minute, UsageTotal: total}
}

func testAppendChecksProgress(t *testing.T, f fixture) {
	f.assertProgress(t, history.Progress{})
	stored := history.Progress{StoreID: "s", ResultSequence: 1, ResultTime: baseTime.UnixNano() + 1, BackfillSequence: 3, BackfillEnd: math.MaxUint64}
	assert.NoError(t, f.archive.Append(t.Context(), history.Update{Next: stored, Rows: []history.Row{newRow("a")}}))

	stale := stored
	stale.BackfillSequence--
	err := f.archive.Append(t.Context(), history.Update{
		Previous: stale,
		Rows:     []history.Row{newRow("b")},
		Usage:    []history.UsageDelta{newUserUsage(baseTime, history.UsageTotal{Jobs: 1})},
	})

	if !errors.Is(err, history.ErrProgressChanged) {
		t.Errorf("Append returned %v, expected ErrProgressChanged", err)
	}
	f.assertProgress(t, stored)
	f.assertFoundIDs(t, []string{"a", "b"}, []string{"a"})
	f.assertUsage(t, history.UsageQuery{Dimension: history.ByUser})
}

func testConcurrentAppend(t *testing.T, f fixture) {
	var successCount atomic.Int32
	var writers sync.WaitGroup
	for i := range uint64(8) {
		writers.Go(func() {
			err := f.archive.Append(t.Context(), history.Update{Next: history.Progress{ResultSequence: i + 1}})
			if err == nil {
				successCount.Add(1)
			} else if !errors.Is(err, history.ErrProgressChanged) {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	assertEqual(t, "successful calls", successCount.Load(), 1)
}

func testAppendReplacesRows(t *testing.T, f fixture) {
	first := newRow("a")
	first.User = "first"
	second := newRow("a")
	second.Result = []byte(`"second"`)
	third := newRow("a")
	third.Result = []byte(`"third"`)
	third.Input = nil
	third.State = job.Dead

	appendRows(t, f.archive, first)
	appendRows(t, f.archive, second, third)

	f.assertJobs(t, []string{"a", "a", "missing"}, third.Job)
	f.assertList(t, history.Filter{}, 10, third)
	f.assertList(t, history.Filter{User: "first"}, 10)
}

func testAppendPreservesText(t *testing.T, f fixture) {
	ids := []string{
		"a", "A", "a\x00", "a\x00b", "a\x01", "a\x01\x01", "a\x01\x02", "a\x02", "\x00", "a ", "é", "e\u0301", "\uffff", "😀", "\ufffd",
		`'; DROP TABLE main_jobs; --`, `"\u0000\`, "?", "$1", "%", "{a,b}", "NULL", "1", "01", "1.0", strings.Repeat("\x00", 256),
	}
	var rows []history.Row
	var jobs []history.Job
	var usage []history.UsageDelta
	var totals []history.UsageTotal
	for i, id := range slices.Sorted(slices.Values(ids)) {
		row := newRow(id)
		row.User = id
		row.Input = []byte(`{"b":1.0,"a":"\u0000\ud800 é<","b":1e400,"invalid":"` + "\xff" + `"}`)
		rows = append(rows, row)
		jobs = append(jobs, row.Job)
		totals = append(totals, history.UsageTotal{Group: id, Jobs: int64(i + 1)})
		usage = append(usage, newUserUsage(baseTime, totals[i]))
	}
	assert.NoError(t, f.archive.Append(t.Context(), history.Update{Rows: rows, Usage: usage}))

	f.assertFoundIDs(t, append([]string{"a\x00\x00", "\xff", ""}, ids...), ids)
	f.assertJobs(t, ids, jobs...)
	f.assertList(t, history.Filter{}, 1, rows...)
	for _, row := range rows {
		f.assertList(t, history.Filter{User: row.User}, 5, row)
		f.assertJobs(t, []string{row.ID}, row.Job)
	}
	f.assertList(t, history.Filter{User: "a\xff"}, 5)
	f.assertUsage(t, history.UsageQuery{Dimension: history.ByUser}, totals...)
}

func testNamespaces(t *testing.T, f fixture) {
	namespaces := []string{"main", "main_jobs", "main_usage", "a-b", "a_b", "0", "sqlite", "pg", "holdfast", strings.Repeat("n", 32)}
	for _, namespace := range namespaces {
		appendRows(t, f.database.GetArchive(namespace), newRow(namespace))
	}

	f.assertFoundIDs(t, namespaces, []string{"main"})
	for _, namespace := range namespaces {
		other := fixture{service: f.database.GetArchive(namespace)}
		other.assertList(t, history.Filter{}, 5, newRow(namespace))
	}
	_, err := f.database.GetArchive(`a"b`).GetProgress(t.Context())
	if err == nil || !strings.Contains(err.Error(), "namespace must") {
		t.Errorf("an invalid namespace returned %v, expected an error about it", err)
	}
}

func testManyIDs(t *testing.T, f fixture) {
	var ids, storedIDs []string
	var rows []history.Row
	var jobs []history.Job
	for i := range 6001 {
		ids = append(ids, fmt.Sprintf("%0256d", i))
		if i%3 == 0 {
			row := newRow(ids[i])
			storedIDs = append(storedIDs, row.ID)
			rows = append(rows, row)
			jobs = append(jobs, row.Job)
		}
	}
	appendRows(t, f.archive, rows...)

	f.assertFoundIDs(t, append(ids, ids[0]), storedIDs)
	f.assertFoundIDs(t, nil, nil)
	f.assertJobs(t, ids, jobs...)
	f.assertList(t, history.Filter{}, 1500, rows...)
}

func testLargeBodies(t *testing.T, f fixture) {
	large := newRow("large")
	large.Input = newJSONString("input", 16<<20)
	large.Result = newJSONString("results", 16<<20)
	large.ShortResult = []byte(`"short"`)
	atLimit := newRow("at limit")
	atLimit.Input = newJSONString("é", history.MaxInlineInputBytes)
	overLimit := newRow("over limit")
	overLimit.Input = newJSONString("é", history.MaxInlineInputBytes+2)
	appendRows(t, f.archive, large, atLimit, overLimit)

	f.assertJobs(t, []string{large.ID, atLimit.ID, overLimit.ID}, atLimit.Job,
		history.Job{ID: large.ID, Private: large.Private, Result: large.ShortResult},
		history.Job{ID: overLimit.ID, Private: overLimit.Private, Result: overLimit.Result})
	whole, err := f.service.GetWholeJob(t.Context(), large.ID)
	assert.NoError(t, err)
	if whole == nil || !isSameJob(*whole, large.Job) {
		t.Error("GetWholeJob did not return the stored bodies")
	}
	missing, err := f.service.GetWholeJob(t.Context(), "missing")
	assert.NoError(t, err)
	assertEqual(t, "GetWholeJob of a missing id", missing, nil)
}

func testListJobs(t *testing.T, f fixture) {
	var rows []history.Row
	for i := range 210 {
		row := newRow(fmt.Sprint(i))
		row.CreatedAt = baseTime.Add(time.Duration(i/4) * 250 * time.Millisecond)
		row.State = []job.State{job.Done, job.Dead, job.Cancelled}[i%3]
		row.Pipeline = []string{"chat", "x", job.DeliveryPipeline("chat"), "chat", "a:WEBHOOK"}[i%5]
		row.User = []string{"", "ann", "bob", "Ann", "", "ann", "ann"}[i%7]
		row.Level = []job.Level{job.Full, job.Degraded}[i%2]
		row.Provider = []string{"", "claude", "gpt"}[i/2%3]
		row.Batch = []string{"", "b@1", "b@2", "bb@1"}[i/3%4]
		rows = append(rows, row)
	}
	appendRows(t, f.archive, rows...)

	since := baseTime.Add(2 * time.Second).In(time.FixedZone("", 3600))
	until := baseTime.Add(9 * time.Second)
	for _, filter := range []history.Filter{
		{}, {User: "ann"}, {Pipeline: "chat"}, {Pipeline: job.DeliveryPipeline("chat")}, {State: job.Dead}, {State: job.Pending},
		{Level: job.Degraded}, {Provider: "gpt"}, {BatchName: "b"}, {Since: since}, {Until: until},
		{Since: since.Add(1), Until: until.Add(1)}, {Since: until, Until: since},
		{User: "ann", Pipeline: "chat", State: job.Done, BatchName: "b", Since: since},
	} {
		expected := slices.DeleteFunc(slices.Clone(rows), func(row history.Row) bool { return !matchesFilter(row, filter) })
		f.assertList(t, filter, 7, expected...)
	}
}

func matchesFilter(row history.Row, filter history.Filter) bool {
	return (filter.User == "" || filter.User == row.User) &&
		(filter.Pipeline == "" && !job.IsDelivery(row.Pipeline) || filter.Pipeline == row.Pipeline) &&
		(filter.State == "" || filter.State == row.State) &&
		(filter.Level == "" || filter.Level == row.Level) &&
		(filter.Provider == "" || filter.Provider == row.Provider) &&
		(filter.BatchName == "" || filter.BatchName == job.BatchName(row.Batch)) &&
		!row.CreatedAt.Before(filter.Since) &&
		(filter.Until.IsZero() || row.CreatedAt.Before(filter.Until))
}

func testSumUsage(t *testing.T, f fixture) {
	// Each minute has its own bit in the number of jobs.
	midnight := baseTime.Truncate(24 * time.Hour)
	minutes := []int{-1, 0, 1, 1439, 1440, 2000, 2880, 2881}
	usage := []history.UsageDelta{{Dimension: history.ByDay, Minute: midnight, Group: "2026-03-01", Jobs: 1000}}
	bounds := []time.Time{{}}
	for i, minute := range minutes {
		start := midnight.Add(time.Duration(minute) * time.Minute)
		usage = append(usage, newUserUsage(start, history.UsageTotal{Jobs: 1 << i}))
		bounds = append(bounds, start, start.Add(30*time.Second).In(time.FixedZone("", -5400)))
	}
	assert.NoError(t, f.archive.Append(t.Context(), history.Update{Usage: usage}))

	f.assertUsage(t, history.UsageQuery{Dimension: history.ByDay}, usage[0].UsageTotal)
	for _, since := range bounds {
		for _, until := range bounds {
			var jobCount int64
			for _, delta := range usage[1:] {
				if delta.Minute.Add(time.Minute).After(since) && (until.IsZero() || delta.Minute.Before(until) && since.Before(until)) {
					jobCount += delta.Jobs
				}
			}
			var expected []history.UsageTotal
			if jobCount > 0 {
				expected = append(expected, history.UsageTotal{Jobs: jobCount})
			}
			f.assertUsage(t, history.UsageQuery{Dimension: history.ByUser, Since: since, Until: until}, expected...)
		}
	}
	if _, err := f.service.SumUsage(t.Context(), history.UsageQuery{Dimension: "color"}); err == nil {
		t.Error("SumUsage accepted an unknown dimension")
	}
}

func testSumUsageIsExact(t *testing.T, f fixture) {
	var usage []history.UsageDelta
	for i := range 1000 {
		total := history.UsageTotal{Group: "ann", Jobs: 1, InputTokens: 1 << 32, OutputTokens: 5, CostUSD: 0.1, RetryCostUSD: 1e-9}
		usage = append(usage, newUserUsage(baseTime.Add(time.Duration(i)*time.Minute), total))
	}
	for range 3 {
		assert.NoError(t, f.archive.Append(t.Context(), history.Update{Usage: usage}))
	}

	expected := history.UsageTotal{Group: "ann", Jobs: 3000, InputTokens: 3000 << 32, OutputTokens: 15000, CostUSD: 300, RetryCostUSD: 3e-6}
	f.assertUsage(t, history.UsageQuery{Dimension: history.ByUser, Since: baseTime}, expected)
}

func testDeleteJobs(t *testing.T, f fixture) {
	var ids []string
	var rows []history.Row
	var endings []history.Ending
	for i := range 600 {
		row := newRow(fmt.Sprint("\x00", i))
		ids = append(ids, row.ID)
		rows = append(rows, row)
		endings = append(endings, history.Ending{ID: row.ID, EndedAt: row.EndedAt.Add(time.Duration(i-1) * time.Microsecond)})
	}
	usage := newUserUsage(baseTime, history.UsageTotal{Jobs: 600})
	assert.NoError(t, f.archive.Append(t.Context(), history.Update{Rows: rows, Usage: []history.UsageDelta{usage}}))

	assert.NoError(t, f.service.DeleteJobs(t.Context(), append(endings[:599], history.Ending{ID: "missing", EndedAt: baseTime})))

	f.assertFoundIDs(t, ids, []string{ids[0], ids[599]})
	f.assertUsage(t, history.UsageQuery{Dimension: history.ByUser}, usage.UsageTotal)
}

func testDeleteBatch(t *testing.T, f fixture) {
	var rows, expected []history.Row
	for i := range 1000 {
		row := newRow(fmt.Sprint(i))
		row.Batch = []string{"b@1", "b@2", "b@1", ""}[i%4]
		rows = append(rows, row)
		if row.Batch != "b@1" {
			expected = append(expected, row)
		}
	}
	appendRows(t, f.archive, rows...)

	assert.NoError(t, f.service.DeleteBatch(t.Context(), "b@1"))
	assert.NoError(t, f.service.DeleteBatch(t.Context(), ""))

	f.assertList(t, history.Filter{}, 1000, expected...)
}

func testExpiry(t *testing.T, f fixture) {
	unexpired := newRow("unexpired")
	unexpired.ExpiresAt = time.Now().Add(time.Hour)
	rows := []history.Row{unexpired, newRow("permanent")}
	for i := range 150 {
		row := newRow(fmt.Sprint(i))
		row.ExpiresAt = time.Now().Add(-time.Second)
		rows = append(rows, row)
	}
	appendRows(t, f.archive, rows...)

	f.assertFoundIDs(t, []string{"0", "unexpired", "permanent"}, []string{"unexpired", "permanent"})
	f.assertJobs(t, []string{"0", "unexpired"}, unexpired.Job)
	f.assertList(t, history.Filter{}, 10, rows[:2]...)
	expired, err := f.service.GetWholeJob(t.Context(), "0")
	assert.NoError(t, err)
	assertEqual(t, "GetWholeJob of an expired job", expired, nil)

	for _, expectedCount := range []int{100, 50, 0} {
		deletedCount, err := f.archive.DeleteExpired(t.Context(), 100)
		assert.NoError(t, err)
		assertEqual(t, "DeleteExpired", deletedCount, expectedCount)
	}
	f.assertList(t, history.Filter{}, 10, rows[:2]...)
}
