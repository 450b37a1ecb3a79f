// Package maintenance runs a worker's periodic recovery, cleanup and checks of the server's storage.
//
// The storage limit is the number of bytes that the server can store. Clients read it to refuse new jobs before the
// disk is full. The submit limit caps the stream behind the public submit subjects, whose publishers make no such check.
package maintenance

import (
	"context"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/timeutil"
)

const (
	checkInterval = time.Second
	// Discovering the storage limit writes warnings to a cluster's log. It is therefore repeated often only while
	// the storage is full, when an operator may be raising the limit.
	discoveryInterval         = time.Hour
	discoveryIntervalWhenFull = 15 * time.Second
)

// StorageMonitor keeps the storage limit and the submit limit up to date. It is not safe for concurrent use.
type StorageMonitor struct {
	store *store.Store
	log   *slog.Logger
	// discoveredAt is when DiscoverLimit last returned without a transient error.
	discoveredAt time.Time
}

// NewStorageMonitor returns a monitor of the server behind jobStore.
func NewStorageMonitor(jobStore *store.Store, log *slog.Logger) *StorageMonitor {
	return &StorageMonitor{store: jobStore, log: log}
}

// Run rediscovers the storage limit when that is due, and updates the submit limit so that submitted messages
// do not use the capacity that stored jobs need. It returns when ctx ends.
func (m *StorageMonitor) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if m.isDiscoveryDue() {
			m.DiscoverLimit(ctx)
		}
		if err := m.store.UpdateSubmitLimit(ctx); err != nil && ctx.Err() == nil {
			m.log.Debug("cannot update the submit limit", "error", err)
		}
		timeutil.Sleep(ctx, checkInterval)
	}
}

func (m *StorageMonitor) isDiscoveryDue() bool {
	age := time.Since(m.discoveredAt)
	return age > discoveryInterval || age > discoveryIntervalWhenFull && m.store.CheckCapacity() != nil
}

// DiscoverLimit makes one attempt to find and store the storage limit. After a transient error, Run makes the next.
func (m *StorageMonitor) DiscoverLimit(ctx context.Context) {
	err := m.store.DiscoverStorageLimit(ctx)
	if !store.IsTransient(err) {
		m.discoveredAt = time.Now()
	}
	if err != nil && ctx.Err() == nil {
		m.log.Debug("cannot discover the storage limit", "error", err)
	}
}
