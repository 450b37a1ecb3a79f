package store

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
)

// A list of jobs merges up to four sources: the history, the results that it does not have yet, the dispatch messages and
// the schedules. A job is created before any of these messages is stored. Each stream is therefore read backwards,
// until its messages are older than the last job of the page.

// ListCursor is where a list of jobs continues. Its zero value selects the first page.
type ListCursor struct {
	After history.Position `json:"after,omitzero"`
	// Each sequence is that of the last message of a source which may have a job after After. Zero means the end of the stream.
	DispatchSequence uint64 `json:"dispatch,omitzero"`
	ScheduleSequence uint64 `json:"schedule,omitzero"`
	ResultSequence   uint64 `json:"result,omitzero"`
}

// jobLister is the state of one call of ListJobs.
type jobLister struct {
	store  *Store
	filter history.Filter
	after  history.Position
	limit  int
	// candidates holds the first limit+1 jobs that have been found, in order. The extra one shows that there is a next page.
	candidates []history.Position
}

// listSource is the messages of a stream from which jobLister finds jobs.
type listSource struct {
	stream, filter string
	afterSequence  uint64
	// cursorSequence points to the source's sequence in the cursor, or is nil if the source is read from its end for each page.
	cursorSequence *uint64
	// readJobs returns the jobs of each of messages.
	readJobs func(ctx context.Context, messages []*jetstream.RawStreamMsg) ([][]*record.Record, error)

	// unreadSequence is the last sequence that has not been read, and found lists the matching jobs, last message first.
	unreadSequence uint64
	found          []foundJob
}

type foundJob struct {
	position history.Position
	sequence uint64
}

// ListJobs returns up to limit jobs that match filter and follow cursor, newest first. next is nil on the last page.
func (s *Store) ListJobs(
	ctx context.Context, filter history.Filter, cursor ListCursor, limit int,
) (recs []*StoredRecord, next *ListCursor, err error) {
	lister := &jobLister{store: s, filter: filter, after: cursor.After, limit: limit}
	var sources []*listSource
	if !filter.State.IsTerminal() && filter.Level == "" {
		sources = s.listQueueSources(filter, &cursor)
	}
	if filter.State == "" || filter.State.IsTerminal() {
		results := &listSource{stream: s.names.resultsStream, cursorSequence: &cursor.ResultSequence, readJobs: s.decodeResultJobs}
		if err := lister.readHistory(ctx, results); err != nil {
			return nil, nil, err
		}
		sources = append(sources, results) // it is read last, so a job that ends meanwhile is not missed
	}
	for _, source := range sources {
		if err := lister.readSource(ctx, source); err != nil {
			return nil, nil, err
		}
	}

	page := lister.candidates[:min(limit, len(lister.candidates))]
	if len(lister.candidates) > limit {
		cursor.After = page[limit-1]
		for _, source := range sources {
			source.updateCursor(cursor.After)
		}
		next = &cursor
	}
	recs, err = lister.readPage(ctx, page)
	return recs, next, err
}

func (s *Store) listQueueSources(filter history.Filter, cursor *ListCursor) []*listSource {
	filterSuffix := ">"
	if filter.Pipeline != "" {
		filterSuffix = jsapi.EscapeToken(filter.Pipeline) + ".>"
	}
	stream := s.names.jobsStream
	return []*listSource{
		{stream: stream, filter: s.names.schedulePrefix + filterSuffix, cursorSequence: &cursor.ScheduleSequence, readJobs: s.readQueuedJobs},
		{stream: stream, filter: s.names.dispatchPrefix + filterSuffix, cursorSequence: &cursor.DispatchSequence, readJobs: s.readQueuedJobs},
	}
}

// readHistory adds the history's candidates, if there is a history, and restricts results to what that lacks.
func (l *jobLister) readHistory(ctx context.Context, results *listSource) error {
	service, err := l.store.GetHistory(ctx)
	if service == nil {
		return err
	}
	progress, err := service.GetProgress(ctx)
	if err != nil {
		return err
	}
	results.afterSequence = progress.ResultSequence
	results.cursorSequence = nil

	l.candidates, err = service.ListJobs(ctx, l.filter, l.after, l.limit+1)
	return err
}

// readSource adds the candidates of source, from its last message backwards.
func (l *jobLister) readSource(ctx context.Context, source *listSource) error {
	// The producer's clock, which sets a job's creation time, may be ahead of the server's.
	const maxClockSkew = time.Second
	// A dispatch message lists up to 64 jobs, whose records are read together.
	const messagesPerRead = 16

	var lastSequence uint64
	if source.cursorSequence != nil {
		lastSequence = *source.cursorSequence
	}
	now := time.Now()
	for page, err := range l.store.client.ScanBackward(ctx, source.stream, source.filter, source.afterSequence, lastSequence) {
		if err != nil {
			return err
		}
		for messages := range slices.Chunk(page, messagesPerRead) {
			if messages[0].Time.Add(maxClockSkew).Before(l.getOldestUsefulTime()) {
				source.unreadSequence = messages[0].Sequence
				return nil
			}

			jobsByMessage, err := source.readJobs(ctx, messages)
			if err != nil {
				return err
			}
			for i, recs := range jobsByMessage {
				for _, rec := range recs {
					position := history.Position{CreatedAt: rec.CreatedAt, ID: rec.ID}
					if l.matchesRecord(rec, now) && (l.after.ID == "" || position.Compare(l.after) > 0) {
						l.addCandidate(position)
						source.found = append(source.found, foundJob{position: position, sequence: messages[i].Sequence})
					}
				}
			}
		}
	}
	return nil
}

func (l *jobLister) matchesRecord(rec *record.Record, now time.Time) bool {
	rec.EndElapsedWait(now)
	return l.filter.MatchesRecord(rec) && !rec.IsExpired(now)
}

// getOldestUsefulTime returns the creation time before which no job can be on the page.
func (l *jobLister) getOldestUsefulTime() time.Time {
	if len(l.candidates) > l.limit {
		return l.candidates[l.limit].CreatedAt
	}
	return l.filter.Since
}

func (l *jobLister) addCandidate(position history.Position) {
	index, isPresent := slices.BinarySearchFunc(l.candidates, position, history.Position.Compare)
	if !isPresent && index <= l.limit {
		l.candidates = slices.Insert(l.candidates, index, position)
		l.candidates = l.candidates[:min(len(l.candidates), l.limit+1)]
	}
}

// updateCursor sets the source's sequence in the cursor for the jobs that follow last.
func (source *listSource) updateCursor(last history.Position) {
	if source.cursorSequence == nil {
		return
	}
	*source.cursorSequence = max(source.unreadSequence, 1)
	index := slices.IndexFunc(source.found, func(found foundJob) bool { return found.position.Compare(last) > 0 })
	if index >= 0 {
		*source.cursorSequence = source.found[index].sequence
	}
}

// readPage returns the current state of the jobs at positions, except those that no longer match the filter.
func (l *jobLister) readPage(ctx context.Context, positions []history.Position) ([]*StoredRecord, error) {
	ids := make([]string, len(positions))
	for i, position := range positions {
		ids[i] = position.ID
	}
	recs, err := l.store.GetAll(ctx, ids)

	now := time.Now()
	var page []*StoredRecord
	for i, rec := range recs {
		if rec != nil && rec.CreatedAt.Equal(positions[i].CreatedAt) && l.matchesRecord(&rec.Record, now) {
			page = append(page, rec)
		}
	}
	return page, err
}

// readQueuedJobs returns the unfinished jobs of each dispatch message or schedule.
func (s *Store) readQueuedJobs(ctx context.Context, messages []*jetstream.RawStreamMsg) ([][]*record.Record, error) {
	var entries []Entry
	indexByToken := map[uint64]int{}
	for i, message := range messages {
		for _, entry := range queue.ListEntries(message) {
			if entry.DispatchToken != 0 { // a deadline check has no token
				entries = append(entries, entry)
				indexByToken[entry.DispatchToken] = i
			}
		}
	}

	unfinished, err := s.getUnfinishedJobs(ctx, entries)
	jobsByMessage := make([][]*record.Record, len(messages))
	for _, rec := range unfinished {
		i := indexByToken[rec.DispatchToken]
		jobsByMessage[i] = append(jobsByMessage[i], &rec.Record)
	}
	return jobsByMessage, err
}

// decodeResultJobs returns the job of each result message, as the message describes it.
func (s *Store) decodeResultJobs(ctx context.Context, messages []*jetstream.RawStreamMsg) ([][]*record.Record, error) {
	jobsByMessage := make([][]*record.Record, len(messages))
	for i, message := range messages {
		rec, err := s.describeResult(ctx, message)
		if err != nil {
			return nil, err
		}
		if rec != nil {
			jobsByMessage[i] = []*record.Record{rec}
		}
	}
	return jobsByMessage, nil
}

// describeResult returns the terminal record of a result message. If the message has no generation,
// the job's own record describes it, and it returns nil if there is none.
func (s *Store) describeResult(ctx context.Context, message *jetstream.RawStreamMsg) (*record.Record, error) {
	if getResultGeneration(message.Header) != 0 {
		ending, err := s.decodeEnding(ctx, message)
		if err != nil {
			return nil, err
		}
		return &ending.Record, nil
	}

	rec, err := s.readRecordFromLeader(ctx, getResultID(message.Subject))
	if rec == nil || rec.phase != phaseEnded || !gjson.GetBytes(message.Data, "ended_at").Time().Equal(rec.EndedAt) {
		return nil, err
	}
	return &rec.Record, nil
}
