package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestSubmitFile_EndToEnd(t *testing.T) {
	binaryPath := buildBinary(t)

	t.Run("a sample, the rest and an edit are each paid for once", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		const args = "chat in.csv --config h.yaml --id-column id --out out.csv"
		w.writeFile("in.csv", "\ufeffID;Prompt;note\r\n007;one;x\r\n8;two;y\r\n9;three;z\r\n")
		w.submitFile(args+" --limit 2", 0, "chat-in", "2 new")
		w.submitFile(args, 0, "1 new")
		w.assertFileContains("out.csv", "007", "x", "re: one", "re: two", "re: three")
		assert.Equal(t, "calls", w.callCount.Load(), 3)
		w.writeFile("in.csv", "ID;Prompt;note\n007;one;x\n8;deux;y\n9;three;z\n")
		w.submitFile(args, 0, "1 new")
		w.assertFileContains("out.csv", "re: one", "re: deux", "re: three")
		assert.Equal(t, "calls", w.callCount.Load(), 4)
	})

	t.Run("columns in another order are the same rows", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.csv", "topic,note\nrain,x\nsnow,y\n")
		w.submitFile("ask in.csv -c h.yaml", 0, "2 new")
		w.writeFile("in.csv", "note,topic\nx,rain\ny,snow\n")
		w.submitFile("ask in.csv -c h.yaml --out out.csv", 0, "0 new")
		w.assertFileContains("out.csv", "note,topic,output", "x,rain,re: Explain rain")
		assert.Equal(t, "calls", w.callCount.Load(), 2)
	})

	t.Run("the id column is a template's field in another case", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.csv", "Topic\nrain\n")
		w.submitFile("ask in.csv -c h.yaml --id-column Topic --out out.csv", 0, "1 new")
		w.assertFileContains("out.csv", "re: Explain rain")
	})

	t.Run("another file of the same name does not replace the batch", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		const tinyBudgetFlags = " -c h.yaml --budget 0.000001"
		w.writeFile("a/in.txt", "a\nb\nc\n")
		w.submitFile("chat a/in.txt"+tinyBudgetFlags, 1, "3 of 3 rows left")
		w.writeFile("b/in.txt", "a\nb\nd\n")
		w.submitFile("chat b/in.txt"+tinyBudgetFlags, 1, filepath.Join("a", "in.txt"),
			"lacks 1 of its 3 rows", "--batch NAME", "--batch chat-in")
		w.writeFile("a/in.jsonl", `"x"`)
		w.submitFile("chat a/in.jsonl"+tinyBudgetFlags, 1, "lacks 3 of its 3 rows")
		w.submitFile("chat a/in.txt"+tinyBudgetFlags, 1, "0 new, 0 to run again, 3 already there")
		w.submitFile("chat a/in.jsonl --batch chat-in"+tinyBudgetFlags, 1, "1 new", "1 of 1 rows left")
	})

	t.Run("a file that was rewritten, copied or moved keeps its batch", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("a/in.txt", "x\n")
		w.submitFile("chat a/in.txt -c h.yaml", 0, "1 new")
		w.writeFile("a/in.txt", "a\nb\nc\n")
		w.submitFile("chat a/in.txt -c h.yaml", 0, "3 new")
		w.writeFile("b/in.txt", "c\nb\na\n")
		w.submitFile("chat b/in.txt -c h.yaml", 0, "0 new")
		assert.NoError(t, os.Remove(filepath.Join(w.directory, "b/in.txt")))
		w.writeFile("c/in.txt", "a\ne\nf\n")
		w.submitFile("chat c/in.txt -c h.yaml", 1, "lacks 2 of its 3 rows")
		w.writeFile("c/in.txt", "a\nb\nf\n")
		w.submitFile("chat c/in.txt -c h.yaml", 0, "1 new")
		assert.Equal(t, "calls", w.callCount.Load(), 5)
	})

	t.Run("a local worker runs only the submitted rows", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("big.txt", "a\nb\nc\n")
		w.writeFile("small.txt", "d\n")
		w.submitFile("chat big.txt -c h.yaml --budget 0.000001", 1, "3 of 3 rows left")
		w.submitFile("chat small.txt -c h.yaml", 0)
		w.writeFile("h.yaml", strings.Replace(w.readFile("h.yaml"), "model: m,", "model: n, params: {max_tokens: 7},", 1))
		w.submitFile("chat big.txt -c h.yaml --budget 1 --limit 1", 0)
		assert.Equal(t, "calls", w.callCount.Load(), 2)
		w.submitFile("chat big.txt -c h.yaml --batch unmeasured --dry-run --json", 0, `"output_tokens":`, "21")
	})

	t.Run("standard input and Batch requests", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.submitStdin("a\nb\na\n", "chat - --format text --config h.yaml --out out.jsonl", 0, "chat-stdin-")
		w.assertFileContains("out.jsonl", "re: a", "re: b", "re: a")
		w.submitStdin(`{"custom_id":"r-1","method":"POST","url":"/v1/chat/completions",`+
			`"body":{"messages":[{"role":"user","content":"hi"}]}}`,
			"chat - --config h.yaml --out out.jsonl", 0)
		w.assertFileContains("out.jsonl", `"custom_id":"r-1"`, "re: hi")
	})

	t.Run("invalid input submits nothing", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.jsonl", `{"topic":"tides"}`+"\n"+strings.Repeat(`{"a":"x","b":"y"}`+"\n", 25))
		w.writeFile("in.csv", "prompt\nhello\n")
		w.submitFile("ask in.jsonl -c h.yaml", 2, "25 of 26 rows", "line 2:", "topic", "line 21:", "and 5 more")
		w.submitFile("chat in.jsonl -c h.yaml", 2, "line 2:", `name one "prompt"`)
		w.submitFile("chat in.csv -c h.yaml --id-column key", 2, "key")
		w.submitFile("chat in.csv -c h.yaml --out in.csv", 2, "input")
		w.submitFile("chat in.csv -c h.yaml --budget NaN", 2, "--budget")
		w.submitFile("chat none.csv -c h.yaml", 2, "none.csv")
		assert.Equal(t, "calls", w.callCount.Load(), 0)
	})

	t.Run("a dry run estimates and stores nothing", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.csv", " Topic \n"+strings.Repeat("rain\n", 2000))
		w.submitFile("ask in.csv -c h.yaml --dry-run", 0, "2000", "6000 in and 600000 out", "1.2", "about 2s", "Explain rain")
		_, err := os.Stat(filepath.Join(w.directory, "holdfast-data"))
		assert.ErrorIs(t, "stat of the data directory", err, os.ErrNotExist)
		assert.Equal(t, "calls", w.callCount.Load(), 0)
	})

	t.Run("a dry run uses the usage of a sample", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.csv", "topic\n"+strings.Join(testenv.NewIDs("topic", 2000), "\n"))
		w.submitFile("ask in.csv -c h.yaml --limit 3", 0)
		w.submitFile("ask in.csv -c h.yaml --dry-run", 0, "10000 out", "$0.03", "3 rows")
		w.writeFile("h.yaml", strings.Replace(w.readFile("h.yaml"), "model: m,", "model: n,", 1))
		w.submitFile("ask in.csv -c h.yaml --dry-run", 0, "600000 out")
		assert.Equal(t, "calls", w.callCount.Load(), 3)
	})

	t.Run("results have a BOM only if the input has one", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		for _, bom := range []string{"\ufeff", ""} {
			w.writeFile("in.csv", bom+"prompt\ncafé\n")
			w.submitFile("chat in.csv -c h.yaml --out out.csv", 0)
			firstCell, _, _ := strings.Cut(w.readFile("out.csv"), ",")
			assert.Equal(t, "first cell", firstCell, bom+"prompt")
		}
	})

	t.Run("answers of the fallback template are counted separately", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.txt", "a\nb\na\n")
		w.submitFile("guarded in.txt -c h.yaml --out out.csv", 1, "3: 3 answered by a fallback template\n", "3 of 3 rows")
		w.submitFile("fixed in.txt -c h.yaml", 0, "3: 3 done\n")
	})

	t.Run("a batch whose rows fail is paused", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		const args = "structured in.txt -c h.yaml --concurrency 4"
		w.writeFile("in.txt", strings.Join(testenv.NewIDs("row", 400), "\n"))
		w.submitFile(args, 1, "is paused with", "50 of its last 50 rows failed", "output_validation", "--ignore-failures")
		w.submitFile(args+" --ignore-failures", 1, "400 of 400 rows failed")
	})

	t.Run("a batch whose last rows fail is not reported as paused", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.writeFile("in.txt", strings.Join(testenv.NewIDs("row", 50), "\n"))
		w.submitFile("structured in.txt -c h.yaml", 1, "50 of 50 rows failed")
	})

	t.Run("--user is the user of the jobs", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		w.submitStdin("a\n", "chat - -c h.yaml --user alice --out -", 0, `"user":"alice"`)
		w.submitStdin("a\n", "chat - -c h.yaml --user bob --out -", 0, "0 new")
		w.submitStdin("b\n", "chat - -c h.yaml --user "+strings.Repeat("x", 257), 2, "user has 257 bytes")
	})

	t.Run("without --out it returns before any row has run", func(t *testing.T) {
		w := newWorkspace(t, binaryPath)
		server, err := embedded.Start(embedded.Options{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
		assert.NoError(t, err)
		defer server.Close()
		nc, err := server.Connect()
		assert.NoError(t, err)
		defer nc.Close()
		cfg, err := config.Load(filepath.Join(w.directory, "h.yaml"))
		assert.NoError(t, err)
		worker, err := holdfast.New(t.Context(), nc, cfg)
		assert.NoError(t, err)
		defer worker.Client().Close()
		w.writeFile("in.txt", "a\nb\n")
		w.submitFile("chat in.txt --nats "+server.URL(), 0, "2 new", "submit batch results chat-in")
		w.submitFile("chat in.txt --json --nats "+server.URL(), 0, `"kept":`, "2")
	})
}

func TestBuildBatchName_ReturnsValidDistinctNames(t *testing.T) {
	longStem := strings.Repeat("x", 80)
	seenNames := map[string]bool{}
	for _, stem := range []string{"a b", "a_b", "日本", "中国", longStem + "1", longStem + "2"} {
		name := buildBatchName("chat", stem)
		if len(name) > 64 || invalidNameCharacters.MatchString(name) || seenNames[name] {
			t.Errorf("name for stem %q: actual %q, expected a valid name that no other stem has", stem, name)
		}
		seenNames[name] = true
	}
}
