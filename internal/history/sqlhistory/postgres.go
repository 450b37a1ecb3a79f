package sqlhistory

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	defaultConnectTimeout = 10 * time.Second
	// schemaLockKey identifies an advisory lock. It is "holdfast" in ASCII.
	schemaLockKey int64 = 0x686f6c6466617374
)

type postgresDialect struct{ config *pgx.ConnConfig }

// newPostgresDialect parses location. Neither description nor err contains its password.
func newPostgresDialect(location string) (d dialect, description string, err error) {
	// With an unescaped / ? or # in it, a password is parsed as a port or a path, which would appear in errors.
	parsed, err := url.Parse(location)
	if err != nil || strings.Contains(parsed.EscapedPath()+parsed.RawQuery+parsed.Fragment, "@") {
		return nil, "", errors.New("the URL is malformed: check its host and port, and percent-encode special characters such as @ / ? # and %")
	}
	description = (&url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}).String()
	if user := parsed.User.Username(); user != "" {
		description = strings.Replace(description, "://", "://"+url.User(user).String()+"@", 1)
	}

	config, err := pgx.ParseConfig(location)
	if err != nil {
		if parseErr, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			parseErr.ConnString = description
		}
		return nil, "", fmt.Errorf("the URL is malformed: %w", err)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = defaultConnectTimeout
	}
	// A prepared statement would keep the plan that was made while the table was empty.
	config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	return postgresDialect{config: config}, description, nil
}

func (d postgresDialect) newConnector(isWriter bool) driver.Connector {
	// The statistics lack a new batch, user or pipeline, so the planner would read and sort all of its rows for one page.
	settings := "SET enable_bitmapscan = off"
	if isWriter {
		// The default compression, pglz, is much slower. Not every server is built with lz4.
		settings = `SELECT set_config(name, 'lz4', false) FROM pg_settings
			WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)`
	}
	return stdlib.GetConnector(*d.config, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, settings); err != nil {
			return errors.Join(err, conn.Close(ctx))
		}
		return nil
	}))
}

func (postgresDialect) expandTypes(statement string) string {
	return strings.NewReplacer("{text}", `TEXT COLLATE "C"`, "{time}", "TIMESTAMPTZ", "{clustered}", "").Replace(statement)
}

func (postgresDialect) quoteName(name string) string { return `"` + name + `"` }

func (postgresDialect) rewriteQuery(query string) string {
	var rewritten []byte
	for i, part := range strings.Split(query, "?") {
		if i > 0 {
			rewritten = strconv.AppendInt(append(rewritten, '$'), int64(i), 10)
		}
		rewritten = append(rewritten, part...)
	}
	return string(rewritten)
}

func (postgresDialect) formatIndexHint(string) string { return "" }

func (postgresDialect) matchIDs(escapedIDs []string) (condition string, argument any) {
	return "id = ANY(?)", escapedIDs
}

// formatLimitedDelete locks the rows as it selects them, so that a row that another transaction deletes does not count.
func (postgresDialect) formatLimitedDelete(quotedTable, condition, order string, limit int) string {
	return fmt.Sprintf("DELETE FROM %[1]s WHERE id = ANY(ARRAY(SELECT id FROM %[1]s WHERE %[2]s ORDER BY %[3]s LIMIT %[4]d FOR UPDATE))",
		quotedTable, condition, order, limit)
}

func (postgresDialect) encodeTime(t time.Time) any { return t.Truncate(time.Microsecond) }

func (postgresDialect) hasTable(ctx context.Context, pool *sql.DB, quotedTable string) (hasTable bool, err error) {
	err = pool.QueryRowContext(ctx, "SELECT to_regclass($1) IS NOT NULL", quotedTable).Scan(&hasTable)
	return hasTable, err
}

func (postgresDialect) lockSchema(ctx context.Context, tx transaction) error {
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1)", schemaLockKey)
	return err
}

// beforeWrite makes the commit durable whatever the server's default, and makes the server release
// the locks of a worker that becomes unreachable between two statements.
func (postgresDialect) beforeWrite(ctx context.Context, tx transaction) error {
	_, err := tx.ExecContext(ctx, `SET LOCAL idle_in_transaction_session_timeout = '30s';
		SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'`)
	return err
}

func (postgresDialect) afterWrite(context.Context, *sql.Conn) {}

// replaceRows deletes and then copies, because COPY cannot replace a row.
func (d postgresDialect) replaceRows(ctx context.Context, tx transaction, quotedTable string, rows []history.Row) error {
	lastIndexByID := make(map[string]int, len(rows))
	for i := range rows {
		lastIndexByID[rows[i].ID] = i
	}
	var escapedIDs []string
	var uniqueRows []*history.Row
	for i := range rows {
		if lastIndexByID[rows[i].ID] == i {
			escapedIDs = append(escapedIDs, escapeText(rows[i].ID))
			uniqueRows = append(uniqueRows, &rows[i])
		}
	}

	if _, err := tx.ExecContext(ctx, "DELETE FROM "+quotedTable+" WHERE id = ANY($1)", escapedIDs); err != nil {
		return err
	}
	var values []any
	source := pgx.CopyFromSlice(len(uniqueRows), func(i int) ([]any, error) {
		values = appendRowValues(values[:0], d, uniqueRows[i])
		return values, nil
	})
	return tx.conn.Raw(func(driverConn any) error {
		_, err := driverConn.(*stdlib.Conn).Conn().CopyFrom(ctx, pgx.Identifier{strings.Trim(quotedTable, `"`)}, rowColumns, source)
		return err
	})
}
