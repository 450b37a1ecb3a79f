package history_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
)

// faultyDatabase replaces ListJobs and DeleteBatch in every archive of a real database.
type faultyDatabase struct {
	history.Database
	replacement func(ctx context.Context) error
}

type faultyArchive struct {
	history.Archive
	replacement func(ctx context.Context) error
}

func (d faultyDatabase) GetArchive(namespace string) history.Archive {
	return faultyArchive{Archive: d.Database.GetArchive(namespace), replacement: d.replacement}
}

func (a faultyArchive) ListJobs(ctx context.Context, _ history.Filter, _ history.Position, _ int) ([]history.Position, error) {
	return nil, a.replacement(ctx)
}

func (a faultyArchive) DeleteBatch(ctx context.Context, _ string) error { return a.replacement(ctx) }

func assertUnavailable(t *testing.T, err error, expectedCause string) {
	t.Helper()
	if !errors.Is(err, history.ErrUnavailable) || !strings.Contains(err.Error(), expectedCause) {
		t.Errorf("error is %v, expected ErrUnavailable with the cause %q", err, expectedCause)
	}
}

func TestServeNamespace_AnswersOneNamespaceUntilStopped(t *testing.T) {
	conn := connectToNATS(t, startNATS(t, 0))
	stop, err := history.ServeNamespace(conn, "main", testDatabaseID, openSQLite(t))
	assert.NoError(t, err)
	defer stop()
	getProgress := func(namespace, databaseID string) error {
		_, err := history.NewRemote(conn, namespace, databaseID).GetProgress(t.Context())
		return err
	}

	const cause = "no running worker has the history database open"
	assert.NoError(t, getProgress("main", testDatabaseID))
	assertUnavailable(t, getProgress("other", testDatabaseID), cause)
	assertUnavailable(t, getProgress("main", "DB2"), cause)
	stop()
	assertUnavailable(t, getProgress("main", testDatabaseID), cause)
}

func TestServe_RejectsBadInput(t *testing.T) {
	database := openSQLite(t)
	conn := serveDatabase(t, database, 0)

	_, err := history.NewRemote(conn, `A"b`, testDatabaseID).GetProgress(t.Context())
	assertUnavailable(t, err, "namespace must match")
	for request, expected := range map[string]string{"": "malformed", "f\x09a": "malformed", "d\x01": "malformed", "l{": "malformed", "z": "unknown"} {
		reply, err := conn.RequestWithContext(t.Context(), "main._w.history."+testDatabaseID, []byte(request))
		assert.NoError(t, err)
		if !strings.Contains(string(reply.Data), expected) {
			t.Errorf("the reply to %q is %q, expected it to contain %q", request, reply.Data, expected)
		}
	}
	if _, err := history.Serve(conn, "*", database); err == nil {
		t.Error("Serve accepted a wildcard as databaseID")
	}
	if _, err := history.ServeNamespace(conn, "*", testDatabaseID, database); err == nil {
		t.Error("ServeNamespace accepted a wildcard as namespace")
	}
}

func TestRemote_HungListsTimeOutAndDoNotDelayFindIDs(t *testing.T) {
	const listCount = 50
	started := make(chan struct{}, listCount)
	release := make(chan struct{})
	defer close(release)
	database := faultyDatabase{Database: openSQLite(t), replacement: func(context.Context) error {
		started <- struct{}{}
		<-release
		return nil
	}}
	appendRows(t, database.GetArchive("main"), newRow("a"))
	remote := history.NewRemote(serveDatabase(t, database, 0), "main", testDatabaseID)

	listErrors := make(chan error, listCount)
	for range listCount {
		go func() {
			_, err := remote.ListJobs(t.Context(), history.Filter{}, history.Position{}, 1)
			listErrors <- err
		}()
	}
	<-started
	<-started

	fixture{service: remote}.assertFoundIDs(t, []string{"a", "b"}, []string{"a"})
	for range listCount {
		assertUnavailable(t, <-listErrors, " within ")
	}
}

func TestRemote_DeleteBatchRepeatsUntilDoneOrFailed(t *testing.T) {
	results := make(chan error, 5)
	for _, err := range []error{history.ErrPartlyDeleted, history.ErrPartlyDeleted, nil, history.ErrPartlyDeleted, errors.New("disk is full")} {
		results <- err
	}
	database := faultyDatabase{Database: openSQLite(t), replacement: func(context.Context) error { return <-results }}
	remote := history.NewRemote(serveDatabase(t, database, 0), "main", testDatabaseID)

	assert.NoError(t, remote.DeleteBatch(t.Context(), "b@1"))
	assertEqual(t, "remaining results", len(results), 2)
	assertUnavailable(t, remote.DeleteBatch(t.Context(), "b@1"), "disk is full")
}

func TestRemote_ConcurrentLargeReplies(t *testing.T) {
	database := openSQLite(t)
	large := newRow("large")
	large.Input = newJSONString("input", 16<<20)
	rows := []history.Row{large}
	var ids []string
	var jobs []history.Job
	for i := range 200 {
		row := newRow(fmt.Sprint(i))
		row.Input = newJSONString(row.ID, history.MaxInlineInputBytes)
		rows = append(rows, row)
		ids = append(ids, row.ID)
		jobs = append(jobs, row.Job)
	}
	appendRows(t, database.GetArchive("main"), rows...)
	remote := history.NewRemote(serveDatabase(t, database, 0), "main", testDatabaseID)

	var readers sync.WaitGroup
	for range 12 {
		readers.Go(func() {
			actual, err := remote.GetWholeJob(t.Context(), large.ID)
			if err != nil || actual == nil || !isSameJob(*actual, large.Job) {
				t.Errorf("GetWholeJob did not return the stored job; its error is %v", err)
			}
		})
		readers.Go(func() {
			actual, err := remote.GetJobs(t.Context(), ids)
			if err != nil || len(actual) != len(jobs) {
				t.Errorf("GetJobs returned %d jobs and %v, expected %d jobs", len(actual), err, len(jobs))
			}
		})
	}
	readers.Wait()
	fixture{service: remote}.assertJobs(t, ids, jobs...)
}
