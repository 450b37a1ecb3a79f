package embedded

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/history"
)

// openHistoryAsWorker finds OpenHistory as a worker does, from a connection's options.
func openHistoryAsWorker(t *testing.T, server *Server) history.Database {
	t.Helper()
	conn, err := server.Connect()
	assert.NoError(t, err)
	defer conn.Close()
	opener := conn.Opts.InProcessServer.(interface {
		OpenHistory(context.Context) (history.Database, error)
	})
	database, err := opener.OpenHistory(t.Context())
	assert.NoError(t, err)
	return database
}

func TestHistory_IsServedAfterEachRestart(t *testing.T) {
	opts := Options{Dir: t.TempDir(), Listen: "off", Token: "token"}
	server := startServer(t, opts)
	if _, err := os.Stat(server.getHistoryPath()); err == nil {
		t.Error("Start created the history file")
	}
	database := openHistoryAsWorker(t, server)
	if openHistoryAsWorker(t, server) != database {
		t.Error("OpenHistory returned two databases")
	}
	databaseID, err := database.GetID(t.Context())
	assert.NoError(t, err)
	expected := history.Progress{ResultSequence: 7}
	assert.NoError(t, database.GetArchive("main").Append(t.Context(), history.Update{Next: expected}))

	assert.NoError(t, server.Close())
	if _, err := database.GetArchive("main").GetProgress(t.Context()); err == nil {
		t.Error("Close left the database open")
	}
	if _, err := server.openHistory(t.Context()); err == nil {
		t.Error("OpenHistory succeeded after Close")
	}

	server = startServer(t, opts)
	conn, err := server.Connect(nats.ReconnectWait(10*time.Millisecond), nats.MaxReconnects(-1))
	assert.NoError(t, err)
	getProgress := func() history.Progress {
		progress, _ := history.NewRemote(conn, "main", databaseID).GetProgress(t.Context()) // An error returns the zero value.
		return progress
	}
	assert.Equal(t, "progress after Start", getProgress(), expected)

	server.SimulateDiskFullError()
	assert.WaitUntilEqual(t, "reconnects", func() uint64 { return conn.Stats().Reconnects }, 1)
	assert.WaitUntilEqual(t, "progress after the restart of NATS", getProgress, expected)
}

func TestStart_NamesCorruptHistoryFile(t *testing.T) {
	opts := Options{Dir: t.TempDir(), Listen: "off"}
	path := filepath.Join(opts.Dir, historyFileName)
	assert.NoError(t, os.WriteFile(path, []byte(strings.Repeat("not a database", 100)), 0o600))

	_, err := Start(opts)

	if err == nil || !strings.Contains(err.Error(), path+" is corrupt") {
		t.Fatalf("Start returned %v, expected an error that says that %s is corrupt", err, path)
	}
	assert.NoError(t, os.Remove(path))
	assert.Equal(t, "Unclean after the failed start", startServer(t, opts).Unclean(), false)
}
