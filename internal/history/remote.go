package history

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
)

const (
	maxIDsPerRequest = 2000
	// maxDeletionsPerRequest is small, because deleting a large row takes milliseconds.
	maxDeletionsPerRequest = 250
)

// Remote is the history of one namespace in a database that another connection serves. It is safe for concurrent use.
// Every error of its methods wraps ErrUnavailable.
type Remote struct {
	conn     *nats.Conn
	subject  string
	limiters [classCount]requestLimiter
}

var _ Service = (*Remote)(nil)

// NewRemote returns the history of namespace in the database with databaseID. It sends no message.
func NewRemote(conn *nats.Conn, namespace, databaseID string) *Remote {
	r := &Remote{conn: conn, subject: formatSubject(namespace, databaseID)}
	for class, concurrency := range clientConcurrency {
		r.limiters[class].slots = make(chan struct{}, concurrency)
	}
	return r
}

// FindIDs implements Service.
func (r *Remote) FindIDs(ctx context.Context, ids []string) ([]string, error) {
	var foundIDs []string
	for len(ids) > 0 {
		arguments, idCount := encodePrefix(r.conn, ids, maxIDsPerRequest, appendField[string])
		bitmap, err := r.callOperation(ctx, operationFindIDs, arguments)
		if err != nil {
			return nil, err
		}
		if len(bitmap) != (idCount+7)/8 {
			return nil, wrapUnavailable(errMalformedMessage)
		}

		for i, id := range ids[:idCount] {
			if bitmap[i/8]&(1<<(i%8)) != 0 {
				foundIDs = append(foundIDs, id)
			}
		}
		ids = ids[idCount:]
	}
	slices.Sort(foundIDs)
	return slices.Compact(foundIDs), nil
}

// GetJobs implements Service.
func (r *Remote) GetJobs(ctx context.Context, ids []string) ([]Job, error) {
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	var jobs []Job
	for len(ids) > 0 {
		arguments, idCount := encodePrefix(r.conn, ids, maxIDsPerRequest, appendField[string])
		result, err := r.callOperation(ctx, operationGetJobs, arguments)
		if err != nil {
			return nil, err
		}

		fields := decoder{data: result}
		readCount := fields.readNumber()
		for fields.hasData() {
			jobs = append(jobs, fields.readJob())
		}
		if fields.err != nil || readCount == 0 || readCount > uint64(idCount) {
			return nil, wrapUnavailable(errMalformedMessage)
		}
		ids = ids[readCount:]
	}
	return jobs, nil
}

// GetWholeJob implements Service.
func (r *Remote) GetWholeJob(ctx context.Context, id string) (*Job, error) {
	result, err := r.callOperation(ctx, operationGetWholeJob, []byte(id))
	if len(result) == 0 || err != nil {
		return nil, err
	}
	fields := decoder{data: result}
	job := fields.readJob()
	if fields.err != nil {
		return nil, wrapUnavailable(fields.err)
	}
	return &job, nil
}

// ListJobs implements Service.
func (r *Remote) ListJobs(ctx context.Context, filter Filter, after Position, limit int) ([]Position, error) {
	arguments, err := marshalJSON(listRequest{Filter: filter, After: after, Limit: limit})
	if err != nil {
		return nil, wrapUnavailable(err)
	}
	result, err := r.callOperation(ctx, operationListJobs, arguments)
	if err != nil {
		return nil, err
	}

	fields := decoder{data: result}
	var positions []Position
	for fields.hasData() {
		positions = append(positions, Position{CreatedAt: fields.readTime(), ID: string(fields.readField())})
	}
	if fields.err != nil {
		return nil, wrapUnavailable(fields.err)
	}
	return positions, nil
}

// SumUsage implements Service.
func (r *Remote) SumUsage(ctx context.Context, query UsageQuery) ([]UsageTotal, error) {
	arguments, err := marshalJSON(query)
	if err != nil {
		return nil, wrapUnavailable(err)
	}
	result, err := r.callOperation(ctx, operationSumUsage, arguments)
	if err != nil {
		return nil, err
	}

	var totals []UsageTotal
	if err := json.Unmarshal(result, &totals); err != nil {
		return nil, wrapUnavailable(err)
	}
	return totals, nil
}

// DeleteJobs implements Service.
func (r *Remote) DeleteJobs(ctx context.Context, jobs []Ending) error {
	for len(jobs) > 0 {
		arguments, jobCount := encodePrefix(r.conn, jobs, maxDeletionsPerRequest, func(buffer []byte, ending Ending) []byte {
			return appendTimeAndID(buffer, ending.EndedAt, ending.ID)
		})
		if _, err := r.callOperation(ctx, operationDeleteJobs, arguments); err != nil {
			return err
		}
		jobs = jobs[jobCount:]
	}
	return nil
}

// DeleteBatch implements Service. It repeats its request for as long as each one deletes some rows.
func (r *Remote) DeleteBatch(ctx context.Context, batchKey string) error {
	for {
		result, err := r.callOperation(ctx, operationDeleteBatch, []byte(batchKey))
		if len(result) == 0 || err != nil {
			return err
		}
	}
}

// GetProgress implements Service.
func (r *Remote) GetProgress(ctx context.Context) (Progress, error) {
	result, err := r.callOperation(ctx, operationGetProgress, nil)
	if err != nil {
		return Progress{}, err
	}
	var progress Progress
	if err := json.Unmarshal(result, &progress); err != nil {
		return Progress{}, wrapUnavailable(err)
	}
	return progress, nil
}

// encodePrefix encodes as many of items as fit in one request: at least one, and at most maxCount.
func encodePrefix[T any](conn *nats.Conn, items []T, maxCount int, appendItem func([]byte, T) []byte) (arguments []byte, count int) {
	maxBytes := getPayloadLimit(conn, maxRequestBytes)
	for _, item := range items[:min(len(items), maxCount)] {
		extended := appendItem(arguments, item)
		if len(extended) > maxBytes && count > 0 {
			break
		}
		arguments = extended
		count++
	}
	return arguments, count
}

func wrapUnavailable(err error) error { return fmt.Errorf("%w: %w", ErrUnavailable, err) }
