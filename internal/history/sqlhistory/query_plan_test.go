package sqlhistory

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/job"
)

// unboundedStepPattern matches a step whose cost grows with the jobs table, in a plan of either dialect.
var unboundedStepPattern = regexp.MustCompile(`SCAN main_jobs|Seq Scan on main_jobs`)

func TestQueryPlans_UseIndexRangesWithoutStatistics(t *testing.T) {
	runOnBothDialects(t, func(t *testing.T, location string) {
		a := newArchive(openDatabase(t, location), "main")
		rows := newRows("job-", 40_000, 100)
		for i := range rows {
			rows[i].CreatedAt = rows[i].CreatedAt.Add(time.Duration(i) * time.Second)
			rows[i].State = terminalStates[i%3]
			rows[i].User = fmt.Sprint("user-", i%20)
			rows[i].Batch = fmt.Sprint("batch-", i%20, "@1")
			rows[i].Pipeline = fmt.Sprint("pipeline-", i%20)
		}
		assert.NoError(t, a.Append(t.Context(), history.Update{Rows: rows}))

		after := history.Position{CreatedAt: rows[30_000].CreatedAt, ID: "job-5"}
		for filter, index := range map[history.Filter]string{
			{}:                         "main_jobs_by_state",
			{State: job.Dead}:          "main_jobs_by_state",
			{Since: rows[9].CreatedAt}: "main_jobs_by_state",
			{User: "user-1"}:           "main_jobs_by_user",
			{BatchName: "batch-1"}:     "main_jobs_by_batch",
			{Pipeline: "pipeline-1"}:   "main_jobs_by_pipeline",
		} {
			query, arguments := a.buildListQuery(filter, after, 10)
			plan := assertPlanUses(t, a, index, query, arguments...)
			if strings.Contains(plan, "Bitmap") || strings.Contains(plan, "Sort  (") {
				t.Errorf("the scan for %+v is not in the order of the index:\n%s", filter, plan)
			}
			if !strings.Contains(plan, "(created_at,id)<(?,?)") && !regexp.MustCompile(`Index Cond: .*ROW\(created_at, id\) <`).MatchString(plan) {
				t.Errorf("the scan for %+v does not start at the cursor:\n%s", filter, plan)
			}
		}

		condition, ids := a.dialect.matchIDs([]string{"job-1", "job-2"})
		assertPlanUses(t, a, `main_jobs_(1|pkey)`, "SELECT id FROM main_jobs WHERE "+condition, ids)
		assertPlanUses(t, a, "main_jobs_by_expiry",
			a.dialect.formatLimitedDelete(a.jobsTable, "expires_at <= ?", "expires_at", 64), a.dialect.encodeTime(time.Now()))
		assertPlanUses(t, a, "main_jobs_by_batch",
			a.dialect.formatLimitedDelete(a.jobsTable, "batch_name = ? AND batch_key = ?", "state, created_at", 64), "other", "other@1")
	})
}

// assertPlanUses checks that query reads a range of an index that matches indexPattern, and returns its plan.
func assertPlanUses(t *testing.T, a *archive, indexPattern, query string, arguments ...any) (plan string) {
	t.Helper()
	_, isSQLite := a.dialect.(sqliteDialect)
	prefix := "EXPLAIN "
	if isSQLite {
		prefix = "EXPLAIN QUERY PLAN "
	}
	steps, err := queryRows(t.Context(), a, a.database.readers, prefix+query, arguments, func(rows *sql.Rows) (step string, err error) {
		if isSQLite {
			err = rows.Scan(new(int), new(int), new(int), &step)
		} else {
			err = rows.Scan(&step)
		}
		return step, err
	})
	assert.NoError(t, err)

	plan = strings.Join(steps, "\n")
	if !regexp.MustCompile(indexPattern).MatchString(plan) || unboundedStepPattern.MatchString(plan) {
		t.Errorf("expected %s to read only a range of %s, but its plan is:\n%s", query, indexPattern, plan)
	}
	return plan
}
