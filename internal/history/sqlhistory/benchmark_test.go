//go:build unix

package sqlhistory

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/testpostgres"
	"github.com/holdfast/holdfast/job"
)

const benchmarkRowsPerAppend = 5000

func BenchmarkAppend_SQLite(b *testing.B) {
	runAppendBenchmarks(b, func(b *testing.B) string { return filepath.Join(b.TempDir(), "history.db") })
}

func BenchmarkAppend_PostgreSQL(b *testing.B) {
	postgres := testpostgres.Start(b)
	runAppendBenchmarks(b, func(b *testing.B) string { return postgres.CreateDatabase(b) })
}

// runAppendBenchmarks reports the elapsed time and this process's CPU time for a row.
// Both grow with the table if ids are random, so compare runs with the same -benchtime, such as 20x.
func runAppendBenchmarks(b *testing.B, newLocation func(*testing.B) string) {
	for _, shape := range []struct{ inputBytes, resultBytes int }{{4096, 2400}, {256, 600}} {
		for _, idKind := range []string{"sequential", "batch"} {
			b.Run(fmt.Sprintf("input=%d/ids=%s", shape.inputBytes, idKind), func(b *testing.B) {
				archive := openDatabase(b, newLocation(b)).GetArchive("main")
				assert.NoError(b, archive.Append(b.Context(), history.Update{}))
				bodies := history.Job{Private: newRandomJSON(150), Input: newRandomJSON(shape.inputBytes), Result: newRandomJSON(shape.resultBytes)}

				rowCount := 0
				var cpuTime time.Duration
				for b.Loop() {
					b.StopTimer()
					rows := newBenchmarkRows(bodies, rowCount, idKind == "batch")
					rowCount += len(rows)
					startCPUTime := getCPUTime(b)
					b.StartTimer()
					assert.NoError(b, archive.Append(b.Context(), history.Update{Rows: rows}))
					cpuTime += getCPUTime(b) - startCPUTime
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(rowCount), "µs/row")
				b.ReportMetric(float64(cpuTime.Microseconds())/float64(rowCount), "cpu-µs/row")
			})
		}
	}
}

func newBenchmarkRows(bodies history.Job, firstIndex int, isBatch bool) []history.Row {
	rows := make([]history.Row, benchmarkRowsPerAppend)
	for i := range rows {
		now := time.Now().Truncate(time.Microsecond)
		rows[i] = history.Row{
			Job: bodies, Pipeline: "chat", State: job.Done, Level: job.Full, Provider: "claude", Attempts: 1,
			CreatedAt: now, EndedAt: now, ExpiresAt: now.Add(day),
		}
		rows[i].ID = fmt.Sprintf("job-%d", firstIndex+i)
		if isBatch {
			rows[i].ID = fmt.Sprintf("batch/name/%x", rand.Text()[:16])
			rows[i].Batch = "name@0123456789"
		}
	}
	return rows
}

func newRandomJSON(size int) []byte {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return []byte(`"` + text.String()[:size-2] + `"`)
}

func getCPUTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	assert.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
