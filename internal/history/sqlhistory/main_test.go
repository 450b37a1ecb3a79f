package sqlhistory

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/job"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func assertErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("error is %v, expected one that contains %q", err, expected)
	}
}

func openDatabase(tb testing.TB, location string) *Database {
	tb.Helper()
	database, err := Open(location)
	assert.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, database.Close()) })
	return database
}

const testBatchKey = "batch@1"

// newRows returns rowCount rows of one batch, each with an input of inputBytes.
func newRows(idPrefix string, rowCount, inputBytes int) []history.Row {
	input := []byte(strings.Repeat("1", inputBytes))
	now := time.Now()
	rows := make([]history.Row, rowCount)
	for i := range rows {
		rows[i] = history.Row{
			ID: fmt.Sprint(idPrefix, i), Input: input, Result: []byte("{}"),
			Pipeline: "chat", State: job.Done, Batch: testBatchKey, CreatedAt: now, EndedAt: now,
		}
	}
	return rows
}

func assertRowCount(t *testing.T, archive history.Archive, expected int) {
	t.Helper()
	positions, err := archive.ListJobs(t.Context(), history.Filter{}, history.Position{}, expected+1)
	assert.NoError(t, err)
	if len(positions) != expected {
		t.Errorf("ListJobs returned %d rows, expected %d", len(positions), expected)
	}
}
