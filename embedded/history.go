package embedded

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/history/sqlhistory"
)

const (
	historyFileName = "history.db"
	// historyReconnectWait is short, so that after a restart of NATS the history is served again before its clients reconnect.
	historyReconnectWait = 20 * time.Millisecond
)

// servedHistory is the history database in the data directory.
type servedHistory struct {
	mu sync.Mutex
	// database and stopServing are nil until the database is opened.
	database    *sqlhistory.Database
	stopServing func()
	isClosed    bool
}

// OpenHistory returns the history database in the data directory, and creates it if it is missing.
// The server serves it over NATS, and closes it in Close.
func (d inProcessDialer) OpenHistory(ctx context.Context) (history.Database, error) {
	return d.server.openHistory(ctx)
}

func (s *Server) getHistoryPath() string { return filepath.Join(s.directory.path, historyFileName) }

// openExistingHistory opens the history database if its file exists.
func (s *Server) openExistingHistory() error {
	if _, err := os.Stat(s.getHistoryPath()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), startupTimeout)
	defer cancel()
	_, err := s.openHistory(ctx)
	return err
}

func (s *Server) openHistory(ctx context.Context) (history.Database, error) {
	s.history.mu.Lock()
	defer s.history.mu.Unlock()
	if s.history.isClosed {
		return nil, errors.New("cannot open the history database: the embedded NATS server is closed")
	}
	if s.history.database != nil {
		return s.history.database, nil
	}

	database, err := sqlhistory.Open(s.getHistoryPath())
	if err != nil {
		return nil, err
	}
	stopServing, err := s.serveHistory(ctx, database)
	if err != nil {
		return nil, errors.Join(err, database.Close())
	}
	s.history.database = database
	s.history.stopServing = stopServing
	return database, nil
}

// serveHistory serves database on a connection of its own, which Close closes.
func (s *Server) serveHistory(ctx context.Context, database history.Database) (stop func(), err error) {
	databaseID, err := database.GetID(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := s.Connect(nats.Name("holdfast history"), nats.MaxReconnects(-1),
		nats.ReconnectWait(historyReconnectWait), nats.ReconnectJitter(0, 0))
	if err != nil {
		return nil, err
	}
	stop, err = history.Serve(conn, databaseID, database)
	if err != nil {
		conn.Close()
	}
	return stop, err
}

func (h *servedHistory) close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isClosed = true
	if h.database == nil {
		return nil
	}
	h.stopServing()
	return h.database.Close()
}
