package store

import (
	"strings"
	"sync"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// maxOwnEndingBytes bounds the memory of ownEndings. It covers some tenths of a second of results at the highest rates.
const maxOwnEndingBytes = 64 << 20

// ownEndings holds the latest results that this store has written, until its archiver takes them. The archiver then
// need not read those results and their records back, which would cost about as much as running a no-op job.
// The zero value holds nothing.
type ownEndings struct {
	mu sync.Mutex
	// isEnabled means that this process's archiver follows the results stream.
	isEnabled  bool
	bySequence map[uint64]*Ending
	byteCount  int
	// onFilled is called when a page of endings has accumulated. It must not block.
	onFilled func()
}

// SetArchiving tells the store whether this process is the one that archives results. If so, it keeps its own for ReadEndings,
// and calls onFilled, which must not block, when they fill a page.
func (s *Store) SetArchiving(isArchiving bool, onFilled func()) {
	own := &s.ownEndings
	own.mu.Lock()
	defer own.mu.Unlock()
	own.isEnabled = isArchiving
	own.onFilled = onFilled
	if !isArchiving {
		own.bySequence = nil
		own.byteCount = 0
	}
}

// addEnding keeps rec, whose result message has just been stored, if its history row needs nothing else. Only a done job
// qualifies, because no checkpoint can overtake its result, and no purge can delete it.
func (own *ownEndings) addEnding(rec *StoredRecord, result *jsapi.Message) {
	private := result.Fields[privateFieldIndex].Value
	if rec.State != job.Done || rec.Input.Object != "" || rec.HasLargeOutputs() || strings.HasPrefix(private, "@") {
		return
	}

	own.mu.Lock()
	defer own.mu.Unlock()
	if !own.isEnabled || own.byteCount > maxOwnEndingBytes {
		return
	}
	if own.bySequence == nil {
		own.bySequence = map[uint64]*Ending{}
	}
	ending := &Ending{StoredRecord: *rec, Status: EndingCurrent, private: []byte(private), result: result.Data}
	ending.isOwnEnding = false
	own.bySequence[rec.resultSequence] = ending
	own.byteCount += ending.GetRowSize()
	if len(own.bySequence) == maxResultsPerPage {
		own.onFilled()
	}
}

// takeEndings removes and returns up to limit endings that follow afterSequence without a gap, and for which isUsable holds.
// It drops those up to afterSequence.
func (own *ownEndings) takeEndings(afterSequence uint64, limit int, isUsable func(*Ending) bool) (endings []*Ending) {
	own.mu.Lock()
	defer own.mu.Unlock()
	removeEnding := func(ending *Ending) {
		own.byteCount -= ending.GetRowSize()
		delete(own.bySequence, ending.resultSequence)
	}

	for sequence := afterSequence + 1; len(endings) < limit; sequence++ {
		ending := own.bySequence[sequence]
		if ending == nil || !isUsable(ending) {
			break
		}
		removeEnding(ending)
		endings = append(endings, ending)
	}
	for sequence, ending := range own.bySequence {
		if sequence <= afterSequence {
			removeEnding(ending)
		}
	}
	return endings
}
