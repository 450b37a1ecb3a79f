// Package history defines the history, which is the SQL archive of finished jobs, and makes it available over NATS.
// Package sqlhistory implements it on SQLite and PostgreSQL. This package links no SQL driver, so every client can use it.
//
// One database holds a separate history for each namespace. A process that has the database open serves it with [Serve],
// and all others reach it through a [Remote].
package history

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/job"
)

// ErrUnavailable is wrapped by every error of a Remote: no process serves the history, or its database fails or is too slow.
var ErrUnavailable = errors.New("the history database is unavailable")

// MaxInlineInputBytes is the size above which GetJobs omits an input.
const MaxInlineInputBytes = 64 << 10

// Service is the operations that clients need on the history of one namespace.
// Its methods other than DeleteJobs and DeleteBatch ignore the jobs that have expired.
type Service interface {
	// FindIDs returns those of ids that have a row, in any order.
	FindIDs(ctx context.Context, ids []string) ([]string, error)
	// GetJobs returns the jobs of those of ids that have a row, in any order, without their large bodies: Job.Result is
	// Row.ShortResult if the row has one, and Job.Input is nil if it is larger than MaxInlineInputBytes.
	GetJobs(ctx context.Context, ids []string) ([]Job, error)
	// GetWholeJob returns a job with its large bodies, or nil if id has no row.
	GetWholeJob(ctx context.Context, id string) (*Job, error)
	// ListJobs returns the positions of up to limit jobs that match filter and follow after, in the order of Position.Compare.
	// A zero after selects the first page.
	ListJobs(ctx context.Context, filter Filter, after Position, limit int) ([]Position, error)
	// SumUsage returns the totals of each group of query.Dimension, sorted by group.
	SumUsage(ctx context.Context, query UsageQuery) ([]UsageTotal, error)
	// DeleteJobs deletes the row of each job, unless the row's EndedAt is after the job's. Usage totals do not change.
	DeleteJobs(ctx context.Context, jobs []Ending) error
	// DeleteBatch deletes the rows whose Batch is batchKey. Usage totals do not change.
	DeleteBatch(ctx context.Context, batchKey string) error
	// GetProgress returns the zero Progress if nothing has been archived.
	GetProgress(ctx context.Context) (Progress, error)
}

// Archive is the history of one namespace in a process that has its database open.
type Archive interface {
	Service
	// Append stores update in one durable transaction. If the stored progress differs from update.Previous,
	// it stores nothing and returns ErrProgressChanged.
	Append(ctx context.Context, update Update) error
	// DeleteExpired deletes up to limit rows that have expired, and returns how many it deleted.
	DeleteExpired(ctx context.Context, limit int) (int, error)
}

// Database is an open history database. It connects when it is first used, so opening it succeeds while its server is down.
type Database interface {
	// GetID returns the random id that the database was given when Holdfast first used it. It is one subject token.
	GetID(ctx context.Context) (string, error)
	// GetArchive returns the history of namespace. Its tables are created when they are first used.
	GetArchive(namespace string) Archive
}

// ErrProgressChanged means that another process has appended to the history since its progress was read.
var ErrProgressChanged = errors.New("another worker has written to the history")

// Update is one transaction of the archiver.
type Update struct {
	Previous, Next Progress
	// Rows replace any stored rows with their ids. Of two rows with one id, the later is stored.
	Rows []Row
	// Usage is added to the stored totals. No two elements have the same Dimension, Minute and Group.
	Usage []UsageDelta
}

// Progress says how much of a namespace's streams has been archived. Two values can be compared with ==.
type Progress struct {
	// StoreID identifies the set of streams that the sequences refer to.
	StoreID string `json:"store_id,omitzero"`
	// ResultSequence is the last sequence of the results stream that has been archived,
	// and ResultTime is when the server stored that message, in Unix nanoseconds.
	ResultSequence uint64 `json:"result_sequence,omitzero"`
	ResultTime     int64  `json:"result_time,omitzero"`
	// The jobs that had ended before the namespace had this history are archived from the jobs stream.
	// BackfillSequence is the last sequence that has been read for that, and BackfillEnd is the last that must be read.
	BackfillSequence uint64 `json:"backfill_sequence,omitzero"`
	BackfillEnd      uint64 `json:"backfill_end,omitzero"`
}

// Job is the part of a row from which the store rebuilds a job's record. Its slices hold compact JSON.
type Job struct {
	ID string
	// Private holds the members of the record that Result lacks.
	Private []byte
	// Result is the job as users see it, with its outputs and events.
	Result []byte
	// Input is nil if it is unknown.
	Input []byte
}

// Row is one finished job. Its times are whole microseconds.
type Row struct {
	Job
	// ShortResult is Result without the large outputs, or nil if there are none.
	ShortResult []byte

	Pipeline string
	State    job.State
	// Level, User, Provider, Batch and KeyName are empty if the job has none.
	Level    job.Level
	User     string
	Provider string
	// Batch is the key of the job's batch. job.BatchName extracts the batch's name from it.
	Batch   string
	KeyName string

	CreatedAt, EndedAt time.Time
	// ExpiresAt is zero for a job that is kept until it is deleted.
	ExpiresAt time.Time

	Attempts                  int
	InputTokens, OutputTokens int64
	// CostUSD and RetryCostUSD are nil if no priced component was called.
	CostUSD, RetryCostUSD *float64
}

// Ending identifies one ending of a job.
type Ending struct {
	ID      string    `json:"id"`
	EndedAt time.Time `json:"ended_at"`
}
