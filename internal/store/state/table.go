// Package state holds what the workers and clients of a namespace share, apart from jobs.
//
// A Table is the JSON values of one kind in a key-value bucket, by name. Every write to it is a compare-and-set.
// A Topic broadcasts JSON values to the processes that are running, and stores nothing.
package state

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/timeutil"
)

// resyncInterval is how often Watch reads the table, to find the updates that it missed in an election or a reconnect.
const resyncInterval = 2 * time.Second

// Bucket is the key-value bucket that holds the tables.
type Bucket struct {
	client   *jsapi.Client
	keyValue jetstream.KeyValue
	// Reads use the bucket's underlying stream, because a read through keyValue may come from a stale replica.
	stream        string
	subjectPrefix string
}

// OpenBucket opens the existing bucket with the given name.
func OpenBucket(ctx context.Context, client *jsapi.Client, name string) (*Bucket, error) {
	bucket := &Bucket{client: client, stream: "KV_" + name, subjectPrefix: "$KV." + name + "."}
	err := jsapi.Retry(ctx, func() (err error) {
		bucket.keyValue, err = client.OpenKeyValue(ctx, name)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("opening bucket %s: %w", name, err)
	}
	return bucket, nil
}

// Table is the values of one kind in a Bucket, by name.
type Table[T any] struct {
	bucket    *Bucket
	keyPrefix string
}

// Row is one value of a Table. Of two rows with the same Name, the one with the higher Revision is the later.
type Row[T any] struct {
	Name     string
	Value    T
	Revision uint64
}

// NewTable returns the table whose keys begin with kind. The JSON encoding of T is part of the stored format.
func NewTable[T any](bucket *Bucket, kind string) Table[T] {
	return Table[T]{bucket: bucket, keyPrefix: kind + "."}
}

func (t Table[T]) getSubject(nameToken string) string {
	return t.bucket.subjectPrefix + t.keyPrefix + nameToken
}

// decodeRow takes the row's name from the last token of key. Empty data gives the zero value.
func (t Table[T]) decodeRow(key string, data []byte, revision uint64) (Row[T], error) {
	row := Row[T]{Name: jsapi.UnescapeToken(jsapi.LastToken(key)), Revision: revision}
	if len(data) == 0 {
		return row, nil
	}
	if err := jsonx.Unmarshal(data, &row.Value); err != nil {
		return row, fmt.Errorf("reading %s%s: %w", t.keyPrefix, row.Name, err)
	}
	return row, nil
}

// Get reads the row of name from the leader. If there is none, it returns jsapi.ErrNotFound and a row with the zero value.
func (t Table[T]) Get(ctx context.Context, name string) (Row[T], error) {
	message, err := t.bucket.client.GetLastMessage(ctx, t.bucket.stream, t.getSubject(jsapi.EscapeToken(name)))
	if err != nil {
		return Row[T]{Name: name}, err
	}
	return t.decodeRow(message.Subject, message.Data, message.Sequence)
}

// Update calls modify with the latest value of name, or with the zero value, and stores the result by compare-and-set.
// modify reports whether it changed the value, and runs again after each conflict or transient error.
func (t Table[T]) Update(ctx context.Context, name string, modify func(*T) bool) (row Row[T], err error) {
	attemptCtx := jsapi.WithoutRetries(ctx)
	err = jsapi.Retry(ctx, func() (err error) {
		// A conflict is not a failure: another writer has made progress. It needs no delay and has no timeout.
		for {
			row, err = t.compareAndSet(attemptCtx, name, modify)
			if !jsapi.IsConflict(err) {
				return err
			}
		}
	})
	return row, err
}

func (t Table[T]) compareAndSet(ctx context.Context, name string, modify func(*T) bool) (Row[T], error) {
	row, err := t.Get(ctx, name)
	if err != nil && !errors.Is(err, jsapi.ErrNotFound) {
		return row, err
	}

	isModified := modify(&row.Value)
	if !isModified {
		return row, nil
	}

	data, err := jsonx.Marshal(row.Value)
	if err != nil {
		return row, err
	}
	row.Revision, err = jsapi.UpdateKey(ctx, t.bucket.keyValue, t.keyPrefix+jsapi.EscapeToken(name), data, row.Revision)
	return row, err
}

// List returns every row, from any replica.
func (t Table[T]) List(ctx context.Context) ([]Row[T], error) {
	rows, _, err := t.listAfter(ctx, 0)
	return rows, err
}

// ListNames returns the name of every row, sorted.
func (t Table[T]) ListNames(ctx context.Context) ([]string, error) {
	rows, err := t.List(ctx)
	names := make([]string, len(rows))
	for i, row := range rows {
		names[i] = row.Name
	}
	slices.Sort(names)
	return names, err
}

// listAfter returns the rows that were written after revision, oldest first, and the highest revision that it read.
func (t Table[T]) listAfter(ctx context.Context, revision uint64) ([]Row[T], uint64, error) {
	var rows []Row[T]
	indexByName := map[string]int{}
	for {
		messages, err := t.bucket.client.ScanMessages(ctx, t.bucket.stream, t.getSubject("*"), revision+1, jsapi.MaxMessagesPerRead)
		if err != nil {
			return nil, revision, err
		}

		for _, message := range messages {
			row, err := t.decodeRow(message.Subject, message.Data, message.Sequence)
			if err != nil {
				return nil, revision, err
			}
			if i, ok := indexByName[row.Name]; ok { // the row was rewritten during the scan
				rows[i] = row
			} else {
				indexByName[row.Name] = len(rows)
				rows = append(rows, row)
			}
			revision = message.Sequence
		}
		if len(messages) < jsapi.MaxMessagesPerRead {
			return rows, revision, nil
		}
	}
}

// Watch calls apply with every row before it returns, and then with each update until ctx ends.
// apply may receive a row more than once or after a later revision of it, and calls to apply may be concurrent.
func (t Table[T]) Watch(ctx context.Context, apply func(Row[T])) error {
	var syncedRevision uint64
	applyMissedRows := func() error {
		rows, latestRevision, err := t.listAfter(ctx, syncedRevision)
		if err != nil {
			return err
		}
		syncedRevision = latestRevision
		for _, row := range rows {
			apply(row)
		}
		return nil
	}

	var watcher jetstream.KeyWatcher
	err := jsapi.Retry(ctx, func() (err error) {
		watcher, err = t.bucket.keyValue.Watch(ctx, t.keyPrefix+"*", jetstream.UpdatesOnly())
		return err
	})
	if err == nil {
		err = applyMissedRows()
	}
	if err != nil {
		return fmt.Errorf("watching %s values: %w", strings.TrimSuffix(t.keyPrefix, "."), err)
	}

	go func() {
		for entry := range watcher.Updates() { // the channel is closed when ctx ends
			if entry == nil {
				continue
			}
			if row, err := t.decodeRow(entry.Key(), entry.Value(), entry.Revision()); err == nil {
				apply(row)
			}
		}
	}()
	go func() {
		for timeutil.Sleep(ctx, resyncInterval) {
			_ = applyMissedRows() // after an error, the next iteration reads the same range again
		}
	}()
	return nil
}
