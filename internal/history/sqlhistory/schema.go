package sqlhistory

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/internal/history"
)

const (
	schemaVersion = 1
	// metadataTable has one row, with the database's id and schema version.
	metadataTable = "holdfast_history"
)

// The suffixes of a namespace's tables and indexes. None ends with another, so two namespaces never share a name.
const (
	jobsSuffix        = "_jobs"
	minuteUsageSuffix = "_usage"
	dayUsageSuffix    = "_usage_days"
	progressSuffix    = "_progress"

	stateIndexSuffix    = "_jobs_by_state"
	pipelineIndexSuffix = "_jobs_by_pipeline"
	userIndexSuffix     = "_jobs_by_user"
	batchIndexSuffix    = "_jobs_by_batch"
	expiryIndexSuffix   = "_jobs_by_expiry"
)

// The large columns are last, because SQLite reads a row from its start. No column is NOT NULL, because a constraint
// that can abort an INSERT of several rows makes SQLite keep a statement journal.
const jobsDefinition = `(
	id {text} PRIMARY KEY,
	pipeline {text},
	state {text},
	level {text},
	user_id {text},
	provider {text},
	batch_name {text},
	batch_key {text},
	key_name {text},
	created_at {time},
	ended_at {time},
	expires_at {time},
	attempts BIGINT,
	input_tokens BIGINT,
	output_tokens BIGINT,
	cost_usd DOUBLE PRECISION,
	retry_cost_usd DOUBLE PRECISION,
	private TEXT,
	short_result TEXT,
	input TEXT,
	result TEXT
)`

const usageDefinition = `(
	dimension {text} NOT NULL,
	period_start {time} NOT NULL,
	group_name {text} NOT NULL,
	jobs BIGINT NOT NULL,
	input_tokens BIGINT NOT NULL,
	output_tokens BIGINT NOT NULL,
	cost_nano_usd BIGINT NOT NULL,
	retry_cost_nano_usd BIGINT NOT NULL,
	PRIMARY KEY (dimension, period_start, group_name)
) {clustered}`

const progressDefinition = `(
	store_id {text} NOT NULL,
	result_sequence BIGINT NOT NULL,
	result_time BIGINT NOT NULL,
	backfill_sequence BIGINT NOT NULL,
	backfill_end BIGINT NOT NULL
)`

// createSchema creates the metadata table if it is missing, checks the schema version, and sets d.id.
func (d *Database) createSchema(ctx context.Context) error {
	return d.initialization.runOnce(ctx, func(ctx context.Context) error {
		err := d.createTablesOnce(ctx, metadataTable, []string{
			"CREATE TABLE IF NOT EXISTS " + metadataTable + " (id TEXT NOT NULL, schema_version BIGINT NOT NULL)",
			formatFirstRowInsert(metadataTable, fmt.Sprintf("'%s', %d", rand.Text(), schemaVersion)),
		})
		if err != nil {
			return err
		}

		var storedVersion int
		if err := d.lookups.QueryRowContext(ctx, "SELECT id, schema_version FROM "+metadataTable).Scan(&d.id, &storedVersion); err != nil {
			return fmt.Errorf("reading table %s: %w", metadataTable, err)
		}
		if storedVersion > schemaVersion {
			return fmt.Errorf("its schema version is %d, and this release supports up to %d: upgrade Holdfast", storedVersion, schemaVersion)
		}
		return nil
	})
}

// createSchema creates the namespace's tables if they are missing.
func (a *archive) createSchema(ctx context.Context) error {
	return a.initialization.runOnce(ctx, func(ctx context.Context) error {
		if !history.IsValidNamespace(a.namespace) {
			return fmt.Errorf("namespace must be 1 to 32 of a-z, 0-9, _ and -, starting with a letter or digit, got %q", a.namespace)
		}
		if err := a.database.createSchema(ctx); err != nil {
			return err
		}

		formatIndex := func(suffix, definition string) string {
			return "CREATE INDEX IF NOT EXISTS " + a.getName(suffix) + " ON " + a.jobsTable + " " + definition
		}
		return a.database.createTablesOnce(ctx, a.progressTable, []string{
			"CREATE TABLE IF NOT EXISTS " + a.jobsTable + jobsDefinition,
			// A list merges one range for each state. So every index also serves a filter by state,
			// and none is needed for time alone. Level and provider are filtered without reading the table.
			formatIndex(stateIndexSuffix, "(state, created_at, id, level, provider)"),
			formatIndex(pipelineIndexSuffix, "(pipeline, state, created_at, id)"),
			formatIndex(userIndexSuffix, "(user_id, state, created_at, id) WHERE user_id IS NOT NULL"),
			formatIndex(batchIndexSuffix, "(batch_name, state, created_at, id) WHERE batch_name IS NOT NULL"),
			formatIndex(expiryIndexSuffix, "(expires_at) WHERE expires_at IS NOT NULL"),
			"CREATE TABLE IF NOT EXISTS " + a.minuteUsageTable + usageDefinition,
			"CREATE TABLE IF NOT EXISTS " + a.dayUsageTable + usageDefinition,
			"CREATE TABLE IF NOT EXISTS " + a.progressTable + progressDefinition,
			formatFirstRowInsert(a.progressTable, "'', 0, 0, 0, 0"),
		})
	})
}

// createTablesOnce runs statements in one transaction, unless quotedTable, which they create, exists.
// They must be idempotent, because several processes can find the table missing.
func (d *Database) createTablesOnce(ctx context.Context, quotedTable string, statements []string) error {
	hasTable, err := d.dialect.hasTable(ctx, d.lookups, quotedTable)
	if hasTable || err != nil {
		return err
	}
	return d.runTransaction(ctx, func(tx transaction) error {
		if err := d.dialect.lockSchema(ctx, tx); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, d.dialect.expandTypes(strings.Join(statements, ";\n"))); err != nil {
			return fmt.Errorf("creating tables: %w", err)
		}
		return nil
	})
}

// formatFirstRowInsert returns a statement that inserts values if the table is empty.
func formatFirstRowInsert(quotedTable, values string) string {
	return fmt.Sprintf("INSERT INTO %[1]s SELECT %[2]s WHERE NOT EXISTS (SELECT 1 FROM %[1]s)", quotedTable, values)
}
