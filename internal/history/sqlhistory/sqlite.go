package sqlhistory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	sqliteRowsPerStatement = 50
	// maxWALBytes is the size of the write-ahead log above which the writer waits for readers in order to empty it.
	maxWALBytes = 2 * retainedWALBytes
	// checkpointBusyTimeout bounds that wait, because another program can keep a read transaction open.
	checkpointBusyTimeout = 500 * time.Millisecond
)

// maxTime is the latest time whose text sorts correctly.
var maxTime = time.Date(9999, time.December, 31, 0, 0, 0, 0, time.UTC)

type sqliteDialect struct {
	// path is absolute.
	path      string
	connector driver.Connector
}

func (d sqliteDialect) newConnector(isWriter bool) driver.Connector {
	return sqliteConnector{Connector: d.connector, path: d.path, isWriter: isWriter}
}

func (sqliteDialect) expandTypes(statement string) string {
	return strings.NewReplacer("{text}", "TEXT", "{time}", "TEXT", "{clustered}", "WITHOUT ROWID").Replace(statement)
}

func (sqliteDialect) quoteName(name string) string {
	if strings.HasPrefix(name, "sqlite_") { // SQLite reserves these names.
		name = "_" + name
	}
	return `"` + name + `"`
}

func (sqliteDialect) rewriteQuery(query string) string { return query }

// formatIndexHint is needed because SQLite has no statistics unless ANALYZE is run.
func (sqliteDialect) formatIndexHint(quotedIndex string) string { return "INDEXED BY " + quotedIndex }

func (sqliteDialect) matchIDs(escapedIDs []string) (condition string, argument any) {
	if len(escapedIDs) == 1 {
		return "id = ?", escapedIDs[0]
	}
	array := []byte{'['}
	for i, id := range escapedIDs {
		if i > 0 {
			array = append(array, ',')
		}
		array, _ = jsontext.AppendQuote(array, id) // An escaped id is valid UTF-8.
	}
	return "id IN (SELECT value FROM json_each(?))", string(append(array, ']'))
}

func (sqliteDialect) formatLimitedDelete(quotedTable, condition, order string, limit int) string {
	return fmt.Sprintf("DELETE FROM %[1]s WHERE rowid IN (SELECT rowid FROM %[1]s WHERE %[2]s ORDER BY %[3]s LIMIT %[4]d)",
		quotedTable, condition, order, limit)
}

// encodeTime returns text such as "2027-01-10 08:30:00.000000", which sorts by time and suits SQLite's date functions.
func (sqliteDialect) encodeTime(t time.Time) any {
	if t.After(maxTime) {
		t = maxTime
	}
	// The standard library has a fast path for RFC 3339 only.
	var buffer [32]byte
	text := t.UTC().AppendFormat(buffer[:0], time.RFC3339)
	text[len(time.DateOnly)] = ' '
	text[len(text)-1] = '.'
	microseconds := t.Nanosecond() / 1000
	for divisor := 100_000; divisor > 0; divisor /= 10 {
		text = append(text, byte('0'+microseconds/divisor%10))
	}
	return string(text)
}

func (sqliteDialect) hasTable(ctx context.Context, pool *sql.DB, quotedTable string) (hasTable bool, err error) {
	err = pool.QueryRowContext(ctx, "SELECT count(*) > 0 FROM sqlite_schema WHERE name = ?", strings.Trim(quotedTable, `"`)).Scan(&hasTable)
	return hasTable, err
}

// lockSchema does nothing, because each transaction begins by taking the file's write lock.
func (sqliteDialect) lockSchema(context.Context, transaction) error { return nil }

func (sqliteDialect) beforeWrite(context.Context, transaction) error { return nil }

// afterWrite returns deleted rows' space to the file system, and bounds the write-ahead log, which automatic checkpoints
// never restart while readers overlap. If a statement fails, the next write tries again.
func (d sqliteDialect) afterWrite(ctx context.Context, conn *sql.Conn) {
	ctx = context.WithoutCancel(ctx)
	hasShrunk := releaseFreePages(ctx, conn)
	if info, err := os.Stat(d.path + "-wal"); err != nil || info.Size() <= maxWALBytes && !hasShrunk {
		return
	}

	_, _ = conn.ExecContext(ctx, formatBusyTimeoutPragma(checkpointBusyTimeout))
	_, _ = conn.ExecContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)")
	_, _ = conn.ExecContext(ctx, formatBusyTimeoutPragma(busyTimeout))
}

// releaseFreePages removes the free pages from the database if there are many, and reports whether it did.
// A few are left for new rows, so that the steady expiry of old rows moves no pages.
func releaseFreePages(ctx context.Context, conn *sql.Conn) bool {
	const minFreePages = (2 << 20) / pageBytes
	var freeCount, totalCount int
	err := conn.QueryRowContext(ctx, "SELECT * FROM pragma_freelist_count, pragma_page_count").Scan(&freeCount, &totalCount)
	if err != nil || freeCount < max(minFreePages, totalCount/100) {
		return false
	}

	// The statement frees one page for each row that is read from it.
	rows, err := conn.QueryContext(ctx, "PRAGMA incremental_vacuum")
	if err != nil {
		return false
	}
	defer rows.Close()
	for rows.Next() {
	}
	return rows.Err() == nil
}

func (d sqliteDialect) replaceRows(ctx context.Context, tx transaction, quotedTable string, rows []history.Row) error {
	prefix := "INSERT OR REPLACE INTO " + quotedTable + " (" + strings.Join(rowColumns, ", ") + ") VALUES "
	// The driver would start a goroutine for each statement to watch ctx. The transaction still ends with ctx.
	ctx = context.WithoutCancel(ctx)
	var statement *sql.Stmt // The transaction closes its statements.
	var values []any
	for chunk := range slices.Chunk(rows, sqliteRowsPerStatement) {
		if statement == nil || len(chunk) < sqliteRowsPerStatement {
			var err error
			statement, err = tx.PrepareContext(ctx, prefix+formatPlaceholders(len(chunk), len(rowColumns)))
			if err != nil {
				return err
			}
		}

		values = values[:0]
		for i := range chunk {
			values = appendRowValues(values, d, &chunk[i])
		}
		if _, err := statement.ExecContext(ctx, values...); err != nil {
			return err
		}
	}
	return nil
}

// getSQLiteCode returns the primary result code of err, or SQLITE_OK if err is not from SQLite.
func getSQLiteCode(err error) int {
	if sqliteErr, ok := errors.AsType[*sqlite.Error](err); ok {
		return sqliteErr.Code() & 0xff
	}
	return sqlite3.SQLITE_OK
}

func isSQLiteCorrupt(err error) bool {
	code := getSQLiteCode(err)
	return code == sqlite3.SQLITE_CORRUPT || code == sqlite3.SQLITE_NOTADB
}
