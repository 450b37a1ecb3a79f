package batch

import (
	"maps"
	"sync"
	"time"
)

// rowTrackerTTL bounds how long a tracker stays in memory, and how long it can miss a write that a lagging replica had
// not applied.
const rowTrackerTTL = 30 * time.Second

// rowTrackerCache keeps trackers between the polls of a batch's status. Its zero value is empty.
type rowTrackerCache struct {
	mu      sync.Mutex
	entries map[rowTrackerKey]cachedRowTracker
}

type rowTrackerKey struct {
	manifest string
	scope    rowScope
}

type cachedRowTracker struct {
	tracker   *rowTracker
	createdAt time.Time
}

// getTracker evicts the expired trackers, and returns the tracker for manifest and scope, which it creates if necessary.
func (cache *rowTrackerCache) getTracker(manifest string, scope rowScope) *rowTracker {
	cache.mu.Lock()
	defer cache.mu.Unlock()

	if cache.entries == nil {
		cache.entries = map[rowTrackerKey]cachedRowTracker{}
	}
	maps.DeleteFunc(cache.entries, func(_ rowTrackerKey, entry cachedRowTracker) bool {
		return time.Since(entry.createdAt) > rowTrackerTTL
	})

	key := rowTrackerKey{manifest: manifest, scope: scope}
	entry, ok := cache.entries[key]
	if !ok {
		entry = cachedRowTracker{tracker: &rowTracker{scope: scope}, createdAt: time.Now()}
		cache.entries[key] = entry
	}
	return entry.tracker
}
