// Package sqlhistory implements the history on SQLite and PostgreSQL. The two share all code except a dialect.
package sqlhistory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	lookupConnectionCount = 4
	readerConnectionCount = 6
	// maxConnectionIdleTime releases the cache or the server process of a connection that is not in use.
	maxConnectionIdleTime = time.Minute
)

// dialect is what differs between SQLite and PostgreSQL.
type dialect interface {
	// newConnector returns a connector for the writing connection, or for those that only read.
	newConnector(isWriter bool) driver.Connector
	// expandTypes replaces the placeholders for column types and table options in a CREATE statement.
	expandTypes(statement string) string
	// quoteName returns the SQL for the name of a table or an index, which contains no quotation mark.
	quoteName(name string) string
	// rewriteQuery converts the ? placeholders of query to the driver's.
	rewriteQuery(query string) string
	// formatIndexHint returns the clause after a table's name that selects an index.
	formatIndexHint(quotedIndex string) string
	// matchIDs returns a condition that the column id is one of escapedIDs, and the argument for its one placeholder.
	matchIDs(escapedIDs []string) (condition string, argument any)
	// formatLimitedDelete returns a statement that deletes the first limit rows that match condition.
	formatLimitedDelete(quotedTable, condition, order string, limit int) string
	// encodeTime returns the argument for t, truncated to microseconds.
	encodeTime(t time.Time) any
	hasTable(ctx context.Context, pool *sql.DB, quotedTable string) (bool, error)
	// lockSchema excludes other processes from creating tables until tx ends.
	lockSchema(ctx context.Context, tx transaction) error
	// beforeWrite runs first in each transaction, and afterWrite runs after its commit.
	beforeWrite(ctx context.Context, tx transaction) error
	afterWrite(ctx context.Context, conn *sql.Conn)
	// replaceRows stores rows in order, each in place of any row with its id.
	replaceRows(ctx context.Context, tx transaction, quotedTable string, rows []history.Row) error
}

// transaction is a transaction with its connection.
type transaction struct {
	*sql.Tx
	conn *sql.Conn
}

// Database is a history database. It is safe for concurrent use.
type Database struct {
	dialect     dialect
	description string
	// FindIDs has its own pool, lookups, so that slow queries cannot delay a submit.
	writer, readers, lookups *sql.DB

	initialization retriedOnce
	id             string

	mu       sync.Mutex
	archives map[string]*archive
}

var _ history.Database = (*Database)(nil)

var schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.:-]*)://`)

// Open returns the database at location, which is the path of a SQLite file, or a postgres:// or postgresql:// URL.
// It neither connects nor creates the file.
func Open(location string) (*Database, error) {
	d := &Database{archives: map[string]*archive{}}
	var err error
	scheme := schemePattern.FindStringSubmatch(location)
	switch {
	case location == "":
		err = errors.New("it is empty")
	case scheme != nil && (scheme[1] == "postgres" || scheme[1] == "postgresql"):
		d.dialect, d.description, err = newPostgresDialect(location)
	case scheme != nil:
		err = fmt.Errorf("the scheme %q is not supported", scheme[1])
	case strings.Contains(location, "://"), strings.Contains(location, "password="),
		strings.HasPrefix(location, "postgres:"), strings.HasPrefix(location, "postgresql:"):
		err = errors.New("it is a connection string in another format")
	default:
		d.description = location
		d.dialect, err = newSQLiteDialect(location)
	}
	if err != nil {
		return nil, fmt.Errorf("the history location must be a file path or a URL such as postgres://user:password@host/database, but %w", err)
	}

	d.writer = openPool(d.dialect.newConnector(true), 1)
	d.readers = openPool(d.dialect.newConnector(false), readerConnectionCount)
	d.lookups = openPool(d.dialect.newConnector(false), lookupConnectionCount)
	return d, nil
}

func openPool(connector driver.Connector, connectionCount int) *sql.DB {
	pool := sql.OpenDB(connector)
	pool.SetMaxOpenConns(connectionCount)
	pool.SetMaxIdleConns(connectionCount)
	pool.SetConnMaxIdleTime(maxConnectionIdleTime)
	return pool
}

// Close closes the connections.
func (d *Database) Close() error {
	return d.wrapError(errors.Join(d.lookups.Close(), d.readers.Close(), d.writer.Close()))
}

// String returns the location without its password and parameters.
func (d *Database) String() string { return d.description }

// GetID implements history.Database.
func (d *Database) GetID(ctx context.Context) (string, error) {
	if err := d.createSchema(ctx); err != nil {
		return "", d.wrapError(err)
	}
	return d.id, nil
}

// GetArchive implements history.Database. If namespace is invalid, every method of the result fails.
func (d *Database) GetArchive(namespace string) history.Archive {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.archives[namespace] == nil {
		d.archives[namespace] = newArchive(d, namespace)
	}
	return d.archives[namespace]
}

// runTransaction calls write in a transaction on the writing connection, and commits it unless write fails.
func (d *Database) runTransaction(ctx context.Context, write func(tx transaction) error) error {
	conn, err := d.writer.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	sqlTx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = sqlTx.Rollback() }() // The server or the driver rolls back if this fails.

	tx := transaction{Tx: sqlTx, conn: conn}
	if err := d.dialect.beforeWrite(ctx, tx); err != nil {
		return err
	}
	if err := write(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	d.dialect.afterWrite(ctx, conn)
	return nil
}

// execStatement runs statement, and returns how many rows it changed.
func (d *Database) execStatement(ctx context.Context, tx transaction, statement string, arguments ...any) (rowCount int, err error) {
	result, err := tx.ExecContext(ctx, d.dialect.rewriteQuery(statement), arguments...)
	if err != nil {
		return 0, err
	}
	changedRows, err := result.RowsAffected()
	return int(changedRows), err
}

// wrapError adds the database's location to err, unless err is nil.
func (d *Database) wrapError(err error) error {
	if err == nil {
		return nil
	}
	if isSQLiteCorrupt(err) {
		return fmt.Errorf("history database %s is corrupt; restore it from a backup: %w", d, err)
	}
	return fmt.Errorf("history database %s: %w", d, err)
}
