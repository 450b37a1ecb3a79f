package sqlhistory

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

const (
	// pageBytes is large, because each page costs four system calls on its way through the write-ahead log.
	pageBytes      = 32 << 10
	writerCacheKiB = 24 << 10
	readerCacheKiB = 1 << 10
	// retainedWALBytes is the size to which the write-ahead log is truncated. Overwriting it is faster than extending it.
	retainedWALBytes = 64 << 20
	// busyTimeout is how long a connection waits for a lock that another process holds.
	busyTimeout       = 10 * time.Second
	busyRetryInterval = 10 * time.Millisecond
)

func newSQLiteDialect(path string) (dialect, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: "mode=rw&_txlock=immediate"}
	connector, err := sqlite.NewConnector(uri.String())
	return sqliteDialect{path: path, connector: connector}, err
}

// sqliteConnector creates the database file, and configures each connection.
type sqliteConnector struct {
	driver.Connector
	path     string
	isWriter bool
}

// Connect implements driver.Connector.
func (c sqliteConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if err := createPrivateFile(c.path); err != nil {
		return nil, err
	}
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}

	// The switch to WAL mode ignores busy_timeout if another connection is making it too.
	deadline := time.Now().Add(busyTimeout)
	for {
		_, err := conn.(driver.ExecerContext).ExecContext(ctx, c.formatPragmas(), nil)
		if err == nil {
			return conn, nil
		}
		if getSQLiteCode(err) != sqlite3.SQLITE_BUSY || ctx.Err() != nil || time.Now().After(deadline) {
			return nil, errors.Join(err, conn.Close())
		}
		time.Sleep(busyRetryInterval)
	}
}

func (c sqliteConnector) formatPragmas() string {
	cacheKiB := readerCacheKiB
	if c.isWriter {
		cacheKiB = writerCacheKiB
	}
	// This pragma has an effect only on an empty file, and waits for the write lock on any other.
	vacuumPragma := ""
	if info, err := os.Stat(c.path); err == nil && info.Size() == 0 {
		vacuumPragma = "PRAGMA auto_vacuum = INCREMENTAL;"
	}

	return formatBusyTimeoutPragma(busyTimeout) + fmt.Sprintf(`;
		PRAGMA page_size = %d; %s
		PRAGMA journal_mode = WAL;
		PRAGMA synchronous = FULL;
		PRAGMA journal_size_limit = %d;
		PRAGMA temp_store = MEMORY;
		PRAGMA cache_size = -%d`, pageBytes, vacuumPragma, retainedWALBytes, cacheKiB)
}

func formatBusyTimeoutPragma(timeout time.Duration) string {
	return fmt.Sprintf("PRAGMA busy_timeout = %d", timeout.Milliseconds())
}

// fileCreationMutex keeps connections from locking a new file before createPrivateFile has closed it.
// Closing any descriptor of a file releases all of the process's POSIX locks on it.
var fileCreationMutex sync.Mutex

// createPrivateFile creates path with access for the owner only, unless it exists. SQLite gives its other files the same mode.
func createPrivateFile(path string) error {
	fileCreationMutex.Lock()
	defer fileCreationMutex.Unlock()
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}
