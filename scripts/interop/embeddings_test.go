//go:build interop && linux

package interop

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

var embeddedRowCount = flag.Int("embedded-rows", 10_000, "the number of rows that are embedded through a kill")

func formatEmbeddingsConfig(providerURL string) string {
	return fmt.Sprintf("components: {embed: {kind: embeddings, model: m, url: %q}}\n"+
		"pipelines: {embed: {use: embed}, rows: {use: embed, prompt: '{{.input.text}}'}}", providerURL)
}

func TestEmbeddings_AreReadableByOpenAISDK(t *testing.T) {
	t.Parallel()
	provider := fake.Embeddings(fake.Script())
	t.Cleanup(provider.Close)
	sdk := newOpenAIClient(startWorker(t, formatEmbeddingsConfig(provider.URL)).url)

	texts := []string{"tides", "marées"}
	input := openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: texts}
	result, err := sdk.Embeddings.New(newTimeoutContext(t), openai.EmbeddingNewParams{Model: "embed", Input: input})
	assert.NoError(t, err)
	assert.Equal(t, "vectors", len(result.Data), len(texts))
	for i, item := range result.Data {
		for dimension, expected := range fake.ComputeVector(texts[i]) {
			assert.Equal(t, "value", float32(item.Embedding[dimension]), expected)
		}
	}
}

func TestEmbeddings_RowsShareRequestsThroughKill(t *testing.T) {
	rowCount := *embeddedRowCount
	var inputCount atomic.Int64
	var hangsAtHalf atomic.Bool
	hangsAtHalf.Store(true)
	provider := fake.Embeddings(func(call fake.Call) fake.Reply {
		isPastHalf := inputCount.Add(int64(len(call.Inputs))) > int64(rowCount/2)
		return fake.Reply{Hang: isPastHalf && hangsAtHalf.Load(), Delay: 50 * time.Millisecond}
	})
	provider.Discard()
	t.Cleanup(provider.Close)
	config := "lease: 2s\n" + formatEmbeddingsConfig(provider.URL)
	natsAddress := findFreeAddress(t)
	flags := []string{"--listen", natsAddress, "--data", t.TempDir()}
	worker := startWorkerWithFlags(t, config, natsAddress, nil, flags...)

	formatText := func(index int) string { return fmt.Sprintf("Row %d: %s", index, strings.Repeat("high tide ", 40)) }
	rows := func(yield func(job.Row, error) bool) {
		for i := range rowCount {
			if !yield(job.Row{Input: fmt.Appendf(nil, `{"text":%q}`, formatText(i))}, nil) {
				return
			}
		}
	}
	_, err := worker.client.SubmitBatch(newTimeoutContext(t), client.BatchSpec{Name: "rows", Pipeline: "rows"}, rows, nil)
	assert.NoError(t, err)
	assert.WaitUntilEqual(t, "half is requested", func() bool { return inputCount.Load() > int64(rowCount/2) }, true)
	worker.Stop(syscall.SIGKILL)
	hangsAtHalf.Store(false)
	worker = startWorkerWithFlags(t, config, natsAddress, nil, flags...)

	assert.NoError(t, proc.Poll(newTimeoutContext(t), 10*pollInterval, func() error {
		batch, err := worker.client.Batch(t.Context(), "rows")
		if err == nil && batch.Done < rowCount {
			return fmt.Errorf("%d of %d rows are done", batch.Done, rowCount)
		}
		return err
	}))
	resultCount := 0
	assert.NoError(t, worker.client.BatchResults(newTimeoutContext(t), "rows", func(_ job.Row, result job.Job) error {
		var actual []float32
		if err := jsonx.Unmarshal(result.Output, &actual); err != nil || !slices.Equal(actual, fake.ComputeVector(formatText(resultCount))) {
			return fmt.Errorf("result %d has the wrong vector %s", resultCount, result.Output)
		}
		resultCount++
		return nil
	}))
	assert.Equal(t, "results", resultCount, rowCount)
	t.Logf("%d rows took %d requests with %d inputs", rowCount, provider.Count(), inputCount.Load())
	if provider.Count() > rowCount/100 {
		t.Errorf("actual %d requests, expected at most %d", provider.Count(), rowCount/100)
	}
}
