package store

import (
	"sync"
)

const (
	// maxAtomicBatchMessages is a server's default limit on the messages in an atomic batch.
	maxAtomicBatchMessages = 1000
	maxAtomicBatchBytes    = 4 << 20
	// reservedDispatchMessages is how many messages of an atomic batch are left for dispatch messages.
	reservedDispatchMessages = 40
)

// batchItem is an item that a batcher can queue.
type batchItem interface {
	getSize() (messageCount, byteCount int)
}

// batcher implements group commit: it flushes the items that are queued as soon as the previous
// flush ends, and never waits for more.
type batcher[T batchItem] struct {
	flush       func([]T)
	maxMessages int
	// allowsOverlap lets a second flush start before the first has ended, if its batch is nearly full.
	allowsOverlap bool

	mu           sync.Mutex
	queuedItems  []T
	flusherCount int
}

// newAtomicBatcher returns a batcher whose batches each fit in one atomic batch.
func newAtomicBatcher[T batchItem](flush func([]T)) *batcher[T] {
	return &batcher[T]{flush: flush, maxMessages: maxAtomicBatchMessages - reservedDispatchMessages, allowsOverlap: true}
}

func (b *batcher[T]) addItems(items ...T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queuedItems = append(b.queuedItems, items...)

	for b.needsFlusher(b.flusherCount) {
		b.flusherCount++
		go b.runFlusher(b.takeBatch())
	}
}

// needsFlusher reports whether there is work for one flusher in addition to otherFlusherCount. The caller holds b.mu.
func (b *batcher[T]) needsFlusher(otherFlusherCount int) bool {
	switch otherFlusherCount {
	case 0:
		return len(b.queuedItems) > 0
	case 1:
		return b.allowsOverlap && len(b.queuedItems) >= b.maxMessages-b.maxMessages/16
	default:
		return false
	}
}

// runFlusher flushes batch, and then further batches for as long as this flusher is needed.
func (b *batcher[T]) runFlusher(batch []T) {
	for batch != nil {
		b.flush(batch)

		b.mu.Lock()
		if b.needsFlusher(b.flusherCount - 1) {
			batch = b.takeBatch()
		} else {
			batch = nil
			b.flusherCount--
		}
		b.mu.Unlock()
	}
}

// takeBatch dequeues as many items as fit in a batch, and at least one. The caller holds b.mu.
func (b *batcher[T]) takeBatch() []T {
	var itemCount, totalMessages, totalBytes int
	for _, item := range b.queuedItems {
		messageCount, byteCount := item.getSize()
		totalMessages += messageCount
		totalBytes += byteCount
		if itemCount > 0 && (totalMessages > b.maxMessages || totalBytes > maxAtomicBatchBytes) {
			break
		}
		itemCount++
	}

	batch := b.queuedItems[:itemCount:itemCount]
	b.queuedItems = b.queuedItems[itemCount:]
	if len(b.queuedItems) == 0 {
		b.queuedItems = nil
	}
	return batch
}
