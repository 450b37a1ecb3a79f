package sqlhistory

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/testpostgres"
)

func TestOpen_RejectsLocationWithoutRevealingPassword(t *testing.T) {
	for location, expected := range map[string]string{
		"":                                "it is empty",
		"mysql://ann:secret@127.0.0.1/db": `the scheme "mysql" is not supported`,
		"postgres://ann:secret@127.0.0.1:port/db":              "malformed",
		"postgres://ann:secret%zz@127.0.0.1/db":                "malformed",
		"postgres://ann:12/secret@127.0.0.1/db":                "percent-encode",
		"postgres://ann:12#secret@127.0.0.1/db":                "percent-encode",
		"postgres://ann:secret@127.0.0.1/db?sslmode=sometimes": "sslmode",
		"postgres://127.0.0.1/db?password=secret&sslmode=x":    "sslmode",
		"postgres:ann:secret@127.0.0.1":                        "another format",
		"host=127.0.0.1 password=secret":                       "another format",
	} {
		_, err := Open(location)
		assertErrorContains(t, err, expected)
		if strings.Contains(fmt.Sprint(err), "secret") {
			t.Errorf("the error reveals the password: %v", err)
		}
	}
}

func TestString_OmitsPassword(t *testing.T) {
	actual := openDatabase(t, "postgresql://ann:secret@127.0.0.1:1/db?password=secret").String()
	if expected := "postgresql://ann@127.0.0.1:1/db"; actual != expected {
		t.Errorf("String() = %q, expected %q", actual, expected)
	}
}

// runOnBothDialects calls test with the location of an empty database of each kind.
func runOnBothDialects(t *testing.T, test func(t *testing.T, location string)) {
	t.Run("SQLite", func(t *testing.T) { test(t, filepath.Join(t.TempDir(), "history.db")) })
	t.Run("PostgreSQL", func(t *testing.T) { test(t, testpostgres.Start(t).URL()) })
}

func TestDatabase_ConcurrentFirstUse(t *testing.T) {
	runOnBothDialects(t, func(t *testing.T, location string) {
		ids := make([]string, 8)
		errs := make([]error, len(ids))
		var users sync.WaitGroup
		for i := range ids {
			database := openDatabase(t, location)
			users.Go(func() {
				appendErr := database.GetArchive("main").Append(t.Context(), history.Update{Rows: newRows(fmt.Sprint(i, "-"), 1, 10)})
				id, err := database.GetID(t.Context())
				ids[i] = id
				errs[i] = errors.Join(appendErr, err)
			})
		}
		users.Wait()

		assert.NoError(t, errors.Join(errs...))
		if ids[0] == "" || strings.Join(ids, "") != strings.Repeat(ids[0], len(ids)) {
			t.Errorf("ids are %q, expected the same one", ids)
		}
		assertRowCount(t, openDatabase(t, location).GetArchive("main"), len(ids))
	})
}

func TestDatabase_RejectsNewerSchema(t *testing.T) {
	runOnBothDialects(t, func(t *testing.T, location string) {
		database := openDatabase(t, location)
		assert.NoError(t, database.createSchema(t.Context()))
		_, err := database.writer.ExecContext(t.Context(), "UPDATE holdfast_history SET schema_version = schema_version + 1")
		assert.NoError(t, err)

		_, err = openDatabase(t, location).GetArchive("main").FindIDs(t.Context(), []string{"a"})

		assertErrorContains(t, err, "schema version is 2")
	})
}

func TestDatabase_ReadsDuringWrite(t *testing.T) {
	runOnBothDialects(t, func(t *testing.T, location string) {
		database := openDatabase(t, location)
		archive := newArchive(database, "main")
		assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("committed", 3, 10)}))

		assert.NoError(t, archive.runTransaction(t.Context(), func(tx transaction) error {
			// The rows exceed the cache of SQLite's writer.
			err := database.dialect.replaceRows(t.Context(), tx, archive.jobsTable, newRows("uncommitted", 30, 1<<20))
			assertRowCount(t, archive, 3)
			assertRowCount(t, openDatabase(t, location).GetArchive("main"), 3)
			return err
		}))

		assertRowCount(t, archive, 33)
	})
}

func TestDatabase_RecoversFromPostgreSQLOutage(t *testing.T) {
	postgres := testpostgres.Start(t)
	postgres.Stop(t)
	archive := openDatabase(t, postgres.URL()).GetArchive("main")

	for i := range 2 {
		update := history.Update{Rows: newRows(fmt.Sprint(i, "-"), 1, 10)}
		err := archive.Append(t.Context(), update)
		assertErrorContains(t, err, "history database postgres://holdfast@127.0.0.1")
		if strings.Contains(fmt.Sprint(err), testpostgres.Password) {
			t.Errorf("the error reveals the password: %v", err)
		}

		postgres.Restart(t)
		// A connection from before the outage can fail once.
		if archive.Append(t.Context(), update) != nil {
			assert.NoError(t, archive.Append(t.Context(), update))
		}
		if i == 0 {
			postgres.Stop(t)
		}
	}
	assertRowCount(t, archive, 2)
}

// commitHookDialect calls afterCommit after each transaction.
type commitHookDialect struct {
	dialect
	afterCommit func()
}

func (d commitHookDialect) afterWrite(context.Context, *sql.Conn) { d.afterCommit() }

func TestDeleteBatch_ReportsPartialDeletion(t *testing.T) {
	database := openDatabase(t, filepath.Join(t.TempDir(), "history.db"))
	archive := database.GetArchive("main")
	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("a", minDeleteStepRows+5, 10)}))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	database.dialect = commitHookDialect{dialect: database.dialect, afterCommit: cancel}

	for _, isPartial := range []bool{true, false} {
		err := archive.DeleteBatch(ctx, testBatchKey)
		if err == nil || errors.Is(err, history.ErrPartlyDeleted) != isPartial {
			t.Errorf("DeleteBatch returned %v, expected an error with ErrPartlyDeleted = %t", err, isPartial)
		}
		assertRowCount(t, archive, 5)
	}
}

func TestSQLite_CreatesPrivateFilesOnFirstUse(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	path := filepath.Join(t.TempDir(), "a ?#%20.db")
	database := openDatabase(t, path)
	if _, err := os.Stat(path); err == nil {
		t.Error("Open created the file")
	}

	assert.NoError(t, database.GetArchive("main").Append(t.Context(), history.Update{}))

	for _, suffix := range []string{"", "-wal", "-shm"} {
		if mode := statFile(t, path+suffix).Mode(); mode != 0o600 {
			t.Errorf("mode of %s is %v, expected 0600", path+suffix, mode)
		}
	}
	var settings string
	query := "SELECT concat_ws(' ', journal_mode, synchronous, page_size) FROM pragma_journal_mode, pragma_synchronous, pragma_page_size"
	assert.NoError(t, database.writer.QueryRowContext(t.Context(), query).Scan(&settings))
	if expected := fmt.Sprint("wal 2 ", pageBytes); settings != expected {
		t.Errorf("settings are %q, expected %q", settings, expected)
	}
}

func TestSQLite_ReusesDeletedSpace(t *testing.T) {
	database := openDatabase(t, filepath.Join(t.TempDir(), "history.db"))
	archive := database.GetArchive("main")
	var pageCounts [4]int
	for i := range pageCounts {
		assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows(fmt.Sprint(i, "-"), 1000, 4000)}))
		assert.NoError(t, database.writer.QueryRowContext(t.Context(), "PRAGMA page_count").Scan(&pageCounts[i]))
		assert.NoError(t, archive.DeleteBatch(t.Context(), testBatchKey))
	}
	if pageCounts[3] > pageCounts[0]*11/10 {
		t.Errorf("page counts are %v, expected no growth", pageCounts)
	}
}

func TestSQLite_ReturnsDeletedSpaceToFileSystem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	archive := openDatabase(t, path).GetArchive("main")
	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("a", 4000, 4000)}))

	assert.NoError(t, archive.DeleteBatch(t.Context(), testBatchKey))

	const maxBytes = 4 << 20
	if size := statFile(t, path).Size() + statFile(t, path+"-wal").Size(); size > maxBytes {
		t.Errorf("the files have %d bytes, expected at most %d", size, maxBytes)
	}
}

func TestSQLite_TruncatesWALAfterLongRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "history.db")
	database := openDatabase(t, path)
	archive := database.GetArchive("main")
	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("a", 2, 10)}))
	reader, err := database.readers.QueryContext(t.Context(), "SELECT id FROM main_jobs")
	assert.NoError(t, err)
	defer reader.Close()
	reader.Next()

	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("b", maxWALBytes>>20+1, 1<<20)}))
	assert.NoError(t, reader.Close())
	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: newRows("c", 1, 10)}))

	if size := statFile(t, path+"-wal").Size(); size > retainedWALBytes {
		t.Errorf("the write-ahead log has %d bytes, expected at most %d", size, retainedWALBytes)
	}
}

func statFile(t *testing.T, path string) os.FileInfo {
	t.Helper()
	info, err := os.Stat(path)
	assert.NoError(t, err)
	return info
}
