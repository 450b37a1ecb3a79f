package handlers

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

// writeSearchFiles writes fileCount files to a new directory, and returns it. Each file has its own number as a word.
func writeSearchFiles(t *testing.T, fileCount int) string {
	t.Helper()
	directory := t.TempDir()
	for i := range fileCount {
		text := fmt.Appendf(nil, `<%d> "é" {{.steps}}`, i)
		assert.NoError(t, os.WriteFile(filepath.Join(directory, fmt.Sprintf("n%d.txt", i)), text, 0o600))
	}
	return directory
}

// searchFixture answers the input {"word": W} with the best passage for the query W.
type searchFixture struct {
	LocalSearch
	Caller
}

func newSearchFixture(t *testing.T) Handler {
	t.Helper()
	return searchFixture{Dir: writeSearchFiles(t, 16)}
}

func (f searchFixture) Open(log *slog.Logger) (_ Caller, err error) {
	f.Caller, err = f.LocalSearch.Open(log)
	return f, err
}

func (f searchFixture) Call(ctx context.Context, req *Request) (Reply, error) {
	searchRequest := *req
	if word := gjson.GetBytes(req.Input, "word"); word.Exists() {
		searchRequest.With = []byte(`{"query":` + word.Raw + `}`)
	}
	reply, err := f.Caller.Call(ctx, &searchRequest)
	return Reply{Output: jsonx.String(gjson.GetBytes(reply.Output, "results.0.content").Str + "\n")}, err
}

func TestLocalSearch_AppliesLimit(t *testing.T) {
	t.Parallel()
	directory := writeSearchFiles(t, 8)
	for limit, expected := range map[int]int64{0: 5, 3: 3} {
		output := requireOutput(t, openCaller(t, LocalSearch{Dir: directory, Limit: limit}), newRequest(`"steps"`))
		assert.Equal(t, fmt.Sprintf("result count for limit %d", limit), gjson.Get(output, "results.#").Int(), expected)
	}
}

func TestLocalSearch_ValidatesSettings(t *testing.T) {
	t.Parallel()
	directory := writeSearchFiles(t, 1)
	for handler, expected := range map[LocalSearch]string{
		{}: "dir",
		{Dir: filepath.Join(directory, "missing")}:  "dir",
		{Dir: filepath.Join(directory, "n0.txt")}:   "dir",
		{Dir: directory, Limit: -1}:                 "limit",
		{Dir: directory, Limit: maxSearchLimit + 1}: "limit",
	} {
		assert.Equal(t, fmt.Sprintf("invalid setting of %+v", handler), requireSettingError(t, handler).Path[0], expected)
	}
}
