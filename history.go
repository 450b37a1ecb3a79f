package holdfast

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/archiver"
	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/history/sqlhistory"
)

// historyOwner is an embedded server, which has a history database of its own. It is an interface,
// because importing package embedded would link the NATS server into every program.
type historyOwner interface {
	OpenHistory(ctx context.Context) (history.Database, error)
}

// openArchiver creates w.archiver with the worker's history database, if it has one.
// If a database server is down, the worker starts without it, and attaches it later.
func (w *Worker) openArchiver(ctx context.Context, nc *nats.Conn) (err error) {
	options := archiver.Options{
		WorkerID:      w.id,
		AdoptsHistory: w.options.adoptsHistory,
		ReclaimAfter:  w.cfg.ReclaimAfter,
		StreamResults: *w.cfg.StreamResults,
		Log:           w.options.log,
	}
	isFile := !strings.Contains(w.options.historyLocation, "://")
	embeddedServer, isEmbedded := nc.Opts.InProcessServer.(historyOwner)
	options.SharesServerDisk = isEmbedded && isFile

	switch {
	case w.options.historyLocation != "":
		database, err := sqlhistory.Open(w.options.historyLocation)
		if err != nil {
			return err
		}
		options.Database = database
		options.Serve = func(databaseID string) (func(), error) {
			return history.ServeNamespace(nc, w.store.Namespace(), databaseID, database)
		}
		w.closeHistory = sync.OnceFunc(func() {
			w.archiver.StopServing()
			_ = database.Close() // every transaction has been synced
		})
	case isEmbedded:
		options.Database, err = embeddedServer.OpenHistory(ctx)
		if err != nil {
			return err
		}
	}

	w.archiver = archiver.New(w.store, options)
	err = w.archiver.Attach(ctx)
	if err != nil && (isFile || errors.Is(err, archiver.ErrWrongHistory)) {
		return err
	}
	return nil
}

// closeHistoryWith closes the worker's own history database, if it has one, when nc is closed.
// Until then the worker's client can read archived jobs, also after Run has returned.
func (w *Worker) closeHistoryWith(nc *nats.Conn) {
	if w.closeHistory == nil {
		return
	}

	closed := nc.StatusChanged(nats.CLOSED)
	go func() {
		if !nc.IsClosed() {
			<-closed
		}
		w.closeHistory()
	}()
}
