// Package search ranks the text and Markdown files of a directory against a query.
//
// Each file is split into passages of a few paragraphs, which an in-memory index scores by BM25.
// A refresh lists the directory, and rebuilds the index if a file has changed.
package search

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const maxQueryBytes = 16 << 10

// Searcher searches one directory. It is safe for concurrent use.
type Searcher struct {
	directory   string
	resultLimit int
	log         *slog.Logger
	// refreshInterval is how long the result of a refresh is used before the next search starts another.
	refreshInterval time.Duration

	mu sync.Mutex
	// latest is nil before the first search.
	latest *refresh
}

// refresh is one attempt to bring the index up to date, which concurrent searches share. It outlives the search that
// started it, so that a directory that takes longer than one timeout to index is ready for a later search.
type refresh struct {
	cancel context.CancelFunc
	// done is closed once the fields below are set.
	done       chan struct{}
	index      *passageIndex
	err        error
	finishedAt time.Time
}

// result is the best passage of one file.
type result struct {
	Title   string  `json:"title"`
	Path    string  `json:"path"`
	Content string  `json:"content"`
	Score   float64 `json:"score"`
}

// searchOutput is the output of a step.
type searchOutput struct {
	Results []result `json:"results"`
}

// New returns a Searcher that gives up to resultLimit results. It reads directory at the first search.
func New(directory string, resultLimit int, log *slog.Logger) *Searcher {
	return &Searcher{directory: directory, resultLimit: resultLimit, log: log, refreshInterval: time.Second}
}

// Search returns {"results": [...]} for the query in arguments, best first.
// If nothing matches, its error is a *job.Failure with the verdict job.Fallback.
func (s *Searcher) Search(ctx context.Context, arguments json.RawMessage) (json.RawMessage, error) {
	query, err := parseQuery(arguments)
	if err != nil {
		return nil, err
	}

	current := s.ensureRefresh(ctx)
	select {
	case <-current.done:
	case <-ctx.Done():
		return nil, httpclient.ClassifyError(ctx, fmt.Errorf("the directory is still being indexed: %w", ctx.Err()))
	}
	if current.err != nil {
		return nil, &job.Failure{Verdict: job.Retry, Unhealthy: true, Message: "cannot index the directory: " + current.err.Error()}
	}

	results, err := current.index.findResults(ctx, query, s.resultLimit)
	if err != nil {
		return nil, httpclient.ClassifyError(ctx, err)
	}
	if len(results) == 0 {
		return nil, &job.Failure{Verdict: job.Fallback, Message: "nothing matches the query " + current.index.describeCoverage()}
	}
	return jsonx.Marshal(searchOutput{Results: results})
}

// parseQuery returns arguments if it is a string, or else its member "query".
// It also accepts a number, because the template "{{.input.topic}}" renders the topic 1984 as one.
func parseQuery(arguments json.RawMessage) (string, error) {
	query := gjson.ParseBytes(arguments)
	if query.IsObject() {
		query = query.Get("query")
	}

	text := query.Str
	switch {
	case query.Type == gjson.Number:
		text = query.Raw
	case query.Type != gjson.String:
		const message = `a search needs a string, or an object with the string "query"`
		return "", &job.Failure{Verdict: job.Reject, UnsupportedInput: true, Message: message}
	}
	if len(text) > maxQueryBytes {
		return "", &job.Failure{
			Verdict: job.Fallback, Message: fmt.Sprintf("the query has %d bytes, over the limit of 16 KiB", len(text)),
		}
	}
	return text, nil
}

// ensureRefresh returns the latest refresh if it is running or finished within s.refreshInterval, and otherwise starts one.
func (s *Searcher) ensureRefresh(ctx context.Context) *refresh {
	s.mu.Lock()
	defer s.mu.Unlock()
	var previousIndex *passageIndex
	if s.latest != nil {
		select {
		case <-s.latest.done:
		default:
			return s.latest
		}
		if time.Since(s.latest.finishedAt) < s.refreshInterval {
			return s.latest
		}
		previousIndex = s.latest.index
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	started := &refresh{cancel: cancel, done: make(chan struct{})}
	s.latest = started
	go func() {
		defer close(started.done)
		defer cancel()
		started.index, started.err = s.loadIndex(ctx, previousIndex)
		started.finishedAt = time.Now()
	}()
	return started
}

// loadIndex returns previous if no file has changed since it was built, and otherwise a new index.
func (s *Searcher) loadIndex(ctx context.Context, previous *passageIndex) (*passageIndex, error) {
	root, err := os.OpenRoot(s.directory)
	if err != nil {
		return nil, err
	}
	defer root.Close()

	files, err := listFiles(ctx, root.FS())
	if err != nil {
		return nil, err
	}
	if previous != nil && slices.Equal(previous.files, files) {
		return previous, nil
	}
	return buildIndex(ctx, root.FS(), files, s.log)
}

// Close cancels a running refresh, waits for it, and discards the index.
func (s *Searcher) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		s.latest.cancel()
		<-s.latest.done
	}
	s.latest = nil
}
