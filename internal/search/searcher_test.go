package search

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"
	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// writeFiles writes files, which maps relative paths to contents, and returns directory.
func writeFiles(t *testing.T, directory string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(directory, name)
		assert.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		assert.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	}
	return directory
}

func openDirectory(t *testing.T, directory string) *Searcher {
	searcher := New(directory, 5, slog.New(slog.DiscardHandler))
	t.Cleanup(searcher.Close)
	return searcher
}

func openFiles(t *testing.T, files map[string]string) *Searcher {
	t.Helper()
	return openDirectory(t, writeFiles(t, t.TempDir(), files))
}

// getResults returns the results for query, or nil if the search falls back because nothing matches.
func getResults(t *testing.T, searcher *Searcher, query string) []result {
	t.Helper()
	encoded, err := searcher.Search(t.Context(), jsonx.String(query))
	if failure, ok := errors.AsType[*job.Failure](err); ok && failure.Verdict == job.Fallback && !failure.Unhealthy {
		return nil
	}
	assert.NoError(t, err)

	var output searchOutput
	assert.NoError(t, jsonx.Unmarshal(encoded, &output))
	if len(output.Results) == 0 {
		t.Fatalf("query %q: actual %s, expected at least one result", query, encoded)
	}
	return output.Results
}

// assertPaths compares the paths of the results for query, separated by spaces, with expected.
func assertPaths(t *testing.T, searcher *Searcher, query, expected string) {
	t.Helper()
	var paths []string
	for _, found := range getResults(t, searcher, query) {
		paths = append(paths, found.Path)
	}
	assert.Equal(t, fmt.Sprintf("paths for %q", query), strings.Join(paths, " "), expected)
}

func requireFailure(ctx context.Context, t *testing.T, searcher *Searcher, arguments string) *job.Failure {
	t.Helper()
	output, err := searcher.Search(ctx, []byte(arguments))
	failure, ok := errors.AsType[*job.Failure](err)
	if !ok {
		t.Fatalf("actual output %.100s and error %v, expected a *job.Failure", output, err)
	}
	return failure
}

func TestSearch_RanksFilesAndReadsQueryAsPlainText(t *testing.T) {
	t.Parallel()
	searcher := openFiles(t, map[string]string{
		"sea/tides.md":    "# Tides\n\nThe moon pulls the tide in, and spring tides follow a full moon.",
		"moon.txt":        "The moon has craters, dust and no air to speak of.",
		"BREAD_RECIPE.MD": "---\ntitle: \"Daily loaf\"\ntags: baking\n---\nFlour and water, from the cafe\u0301, since 1984.",
		"tokyo.txt":       "東京は日本の首都です。",
		"empty.md":        "",
	})
	for query, expected := range map[string]string{
		"Why does the MOON cause a tide?": "sea/tides.md moon.txt",
		"moon crater":                     "moon.txt sea/tides.md",
		`-craters +"dust`:                 "moon.txt",
		"path:/cr.*/ OR moo* OR mon~2":    "",
		"recipes":                         "BREAD_RECIPE.MD",
		"bake":                            "BREAD_RECIPE.MD",
		"café":                            "BREAD_RECIPE.MD",
		"首都":                              "tokyo.txt",
		"the and of":                      "",
		"":                                "",
	} {
		assertPaths(t, searcher, query, expected)
	}
	for query, expectedTitle := range map[string]string{"spring": "Tides", "dust": "moon", "flour": "Daily loaf"} {
		best := getResults(t, searcher, query)[0]
		assert.Equal(t, "title for "+query, best.Title, expectedTitle)
		if best.Score <= 0 || strings.Contains(best.Content, "tags:") {
			t.Errorf("query %q: actual %+v, expected a positive score and no front matter", query, best)
		}
	}

	output, err := searcher.Search(t.Context(), []byte(`{"query":1984}`))
	assert.NoError(t, err)
	assert.Contains(t, "output for a number", string(output), "Flour")

	failure := requireFailure(t.Context(), t, searcher, `{"q":"moon"}`)
	assert.Equal(t, "verdict without a query", failure.Verdict, job.Reject)
	assert.Contains(t, "message without a query", failure.Message, `"query"`)

	failure = requireFailure(t.Context(), t, searcher, `"`+strings.Repeat("moon ", maxQueryBytes)+`"`)
	assert.Contains(t, "message for a long query", failure.Message, "16 KiB")
	assertPaths(t, openFiles(t, nil), "moon", "")
}

func TestSearch_ReturnsBestPassageOfEachFile(t *testing.T) {
	t.Parallel()
	filler := strings.Repeat("Pumps move water. ", 300)
	searcher := openFiles(t, map[string]string{
		"manual.md": "# Manual\n\n" + filler + "\n\n## Valves\n\nClose the valve first.\n\n## Other\n\n" +
			filler + "Gaskets wear out. " + filler,
		"wall.txt": "x" + strings.Repeat("水", 2000),
	})
	results := getResults(t, searcher, "valve pumps")
	assert.Equal(t, "result count", len(results), 1)
	assert.Equal(t, "passage", results[0].Content, "## Valves\n\nClose the valve first.")

	for query, expected := range map[string]string{"gasket": "Gaskets wear out.", "水": "水水"} {
		passage := getResults(t, searcher, query)[0].Content
		assert.Contains(t, "passage for "+query, passage, expected)
		if len(passage) > maxPassageBytes || strings.ContainsRune(passage, utf8.RuneError) {
			t.Errorf("query %q: actual %q, expected at most %d bytes of whole characters", query, passage, maxPassageBytes)
		}
	}
}

func TestSearch_OrdersEqualScoresByPathUpToLimit(t *testing.T) {
	t.Parallel()
	files := map[string]string{}
	for i := range indexBatchSize + 10 {
		files[fmt.Sprintf("%04d.txt", i)] = "same words"
	}
	searcher := openFiles(t, files)
	searcher.resultLimit = 3
	assertPaths(t, searcher, "same words", "0000.txt 0001.txt 0002.txt")
	assertPaths(t, searcher, "words 1005", "1005.txt 0000.txt 0001.txt")
}

func TestSearch_NormalizesEncodingAndWhiteSpace(t *testing.T) {
	t.Parallel()
	const text = "# Café\n\nOpen at nine,\nshut at five.\n"
	expected := getResults(t, openFiles(t, map[string]string{"a.md": text}), "café")
	assert.Equal(t, "result count", len(expected), 1)

	littleEndian, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	bigEndian, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, variant := range []string{
		"\ufeff" + text, littleEndian, bigEndian, strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"),
		"\n\n" + strings.ReplaceAll(text, "\n", " \n") + "\n\n", strings.ReplaceAll(text, " ", "\u00a0"),
	} {
		actual := getResults(t, openFiles(t, map[string]string{"a.md": variant}), "café")
		assert.DeepEqual(t, fmt.Sprintf("results for %q", variant), actual, expected)
	}

	failure := requireFailure(t.Context(), t, openFiles(t, map[string]string{"a.md": "Caf\xe9 nine"}), `"nine"`)
	assert.Contains(t, "message for Latin-1", failure.Message, "a.md: the file is not text in UTF-8")
}

func TestSearch_SkipsHiddenBinaryLargeAndExternalFiles(t *testing.T) {
	t.Parallel()
	parent := writeFiles(t, t.TempDir(), map[string]string{
		"outside/a.md": "needle", "notes/kept.md": "needle", "notes/.hidden.md": "needle", "notes/.data/mounted.md": "needle",
		"notes/keys.yaml": "needle", "notes/binary.txt": "needle \x00", "notes/huge.txt": "needle" + strings.Repeat(" ", maxFileBytes),
	})
	for link, target := range map[string]string{
		"up.md": "../outside/a.md", "absolute.md": filepath.Join(parent, "outside/a.md"), "directory": "../outside",
		"loop.md": "loop.md", "mounted.md": ".data/mounted.md",
	} {
		if err := os.Symlink(target, filepath.Join(parent, "notes", link)); err != nil {
			t.Skip(err)
		}
	}
	assertPaths(t, openDirectory(t, filepath.Join(parent, "notes")), "needle", "kept.md mounted.md")
}

func TestSearch_RebuildsIndexOnlyAfterChanges(t *testing.T) {
	t.Parallel()
	searcher := openFiles(t, map[string]string{"a.md": "apples"})
	searcher.refreshInterval = 0
	writeFiles(t, searcher.directory, map[string]string{"b.md": "pears"})
	assertPaths(t, searcher, "pears", "b.md")
	firstIndex := searcher.latest.index
	assertPaths(t, searcher, "apples", "a.md")
	assert.Equal(t, "index of an unchanged directory is reused", searcher.latest.index == firstIndex, true)

	writeFiles(t, searcher.directory, map[string]string{"a.md": "figs"})
	assertPaths(t, searcher, "apples", "")
	assertPaths(t, searcher, "figs", "a.md")

	assert.NoError(t, os.RemoveAll(searcher.directory))
	failure := requireFailure(t.Context(), t, searcher, `"figs"`)
	assert.Equal(t, "verdict without the directory", failure.Verdict, job.Retry)
	assert.Equal(t, "Unhealthy without the directory", failure.Unhealthy, true)

	writeFiles(t, searcher.directory, map[string]string{"c.md": "figs"})
	assertPaths(t, searcher, "figs pears", "c.md")
}

func TestSearch_ContinuesIndexingAfterTimeout(t *testing.T) {
	t.Parallel()
	searcher := openFiles(t, map[string]string{"a.md": "apples"})
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	assert.Equal(t, "TimedOut", requireFailure(ctx, t, searcher, `"apples"`).TimedOut, true)

	<-searcher.latest.done
	assert.NoError(t, searcher.latest.err)
	assert.Equal(t, "passage count", len(searcher.latest.index.passages), 1)
}

func TestSearch_FailsForDirectoryOverSizeLimit(t *testing.T) {
	t.Parallel()
	searcher := openFiles(t, nil)
	for i := range maxDirectoryBytes/maxFileBytes + 1 {
		name := fmt.Sprintf("%d.txt", i)
		writeFiles(t, searcher.directory, map[string]string{name: ""})
		assert.NoError(t, os.Truncate(filepath.Join(searcher.directory, name), maxFileBytes))
	}
	assert.Contains(t, "message", requireFailure(t.Context(), t, searcher, `"a"`).Message, "64 MiB")
}
