package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/search"
)

// LocalSearch ranks the text and Markdown files of a directory against a query: the argument "query", or a string input.
// The output is {"results": [{title, path, content, score}]}, best first. If nothing matches, the job falls back.
type LocalSearch struct {
	Dir string `config:"dir,path,required"`
	// Limit is the maximum number of results, up to 100. Zero means 5.
	Limit int `config:"limit"`
}

const (
	defaultSearchLimit = 5
	maxSearchLimit     = 100
)

// Traits implements Handler.
func (LocalSearch) Traits() Traits {
	return Traits{Kind: "local_search", Preset: "tool_db", Timeout: 30 * time.Second}
}

// Open implements Handler. The files are read at the first call.
func (s LocalSearch) Open(log *slog.Logger) (Caller, error) {
	if s.Limit < 0 || s.Limit > maxSearchLimit {
		return nil, newSettingError(fmt.Errorf("must be between 1 and %d, got %d", maxSearchLimit, s.Limit), "limit")
	}
	if s.Dir == "" {
		return nil, newSettingError(errors.New("must be the path of a directory"), "dir")
	}
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return nil, newSettingError(fmt.Errorf("must be a readable directory: %w", err), "dir")
	}
	return searchCaller{searcher: search.New(s.Dir, cmp.Or(s.Limit, defaultSearchLimit), log)}, root.Close()
}

type searchCaller struct{ searcher *search.Searcher }

func (c searchCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	output, err := c.searcher.Search(ctx, req.toCall().GetArguments())
	return Reply{Output: output}, err
}

func (c searchCaller) Close() error {
	c.searcher.Close()
	return nil
}
