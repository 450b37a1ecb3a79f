package history_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/history/sqlhistory"
	"github.com/holdfast/holdfast/job"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var baseTime = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func assertEqual[T any](t *testing.T, subject string, actual, expected T) {
	t.Helper()
	if diff := cmp.Diff(expected, actual, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-expected +actual):\n%.2000s", subject, diff)
	}
}

func openDatabase(t *testing.T, location string) *sqlhistory.Database {
	t.Helper()
	database, err := sqlhistory.Open(location)
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, database.Close()) })
	return database
}

func openSQLite(t *testing.T) *sqlhistory.Database {
	return openDatabase(t, filepath.Join(t.TempDir(), "history.db"))
}

// startNATS starts a server with maxPayload, or with the default of 1 MB if it is zero.
func startNATS(t *testing.T, maxPayload int32) *server.Server {
	t.Helper()
	natsServer, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, MaxPayload: maxPayload})
	assert.NoError(t, err)
	natsServer.Start()
	t.Cleanup(func() {
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	})
	if !natsServer.ReadyForConnections(30 * time.Second) {
		t.Fatal("NATS did not start")
	}
	return natsServer
}

func connectToNATS(t *testing.T, natsServer *server.Server) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(natsServer.ClientURL())
	assert.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

const testDatabaseID = "DB1"

// serveDatabase serves database as testDatabaseID on a new server, and returns a client's connection.
func serveDatabase(t *testing.T, database history.Database, maxPayload int32) *nats.Conn {
	t.Helper()
	natsServer := startNATS(t, maxPayload)
	stop, err := history.Serve(connectToNATS(t, natsServer), testDatabaseID, database)
	assert.NoError(t, err)
	t.Cleanup(stop)
	return connectToNATS(t, natsServer)
}

// newRow returns a row whose bodies contain its id.
func newRow(id string) history.Row {
	formatBody := func(member string) []byte { return fmt.Appendf(nil, `{"%s":"%x"}`, member, id) }
	return history.Row{
		ID:        id,
		Private:   formatBody("private"),
		Result:    formatBody("result"),
		Input:     formatBody("input"),
		Pipeline:  "chat",
		State:     job.Done,
		CreatedAt: baseTime,
		EndedAt:   baseTime.Add(time.Second),
	}
}

// newJSONString returns a JSON string of size bytes that repeats pattern.
func newJSONString(pattern string, size int) []byte {
	return []byte(`"` + strings.Repeat(pattern, size/len(pattern)+1)[:size-2] + `"`)
}

func appendRows(t *testing.T, archive history.Archive, rows ...history.Row) {
	t.Helper()
	assert.NoError(t, archive.Append(t.Context(), history.Update{Rows: rows}))
}
