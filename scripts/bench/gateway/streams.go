//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast/holdfast/internal/sse"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

var streamClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 4096}}

// newPrompt returns promptBytes of random text, which needs no escaping.
func newPrompt() string {
	var prompt strings.Builder
	for prompt.Len() < promptBytes {
		prompt.WriteString(rand.Text() + " ")
	}
	return prompt.String()[:promptBytes]
}

// streamTimes are the times from the start of a request.
type streamTimes struct{ firstToken, end time.Duration }

// readStream requests tokenCount tokens from model, and returns an error unless all of them arrive.
func readStream(ctx context.Context, url, model string, tokenCount int) (times streamTimes, err error) {
	const format = `{"model":%q,"max_tokens":%d,"stream":true,"messages":[{"role":"user","content":%q}]}`
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/chat/completions",
		strings.NewReader(fmt.Sprintf(format, model, tokenCount, newPrompt())))
	if err != nil {
		return times, err
	}
	start := time.Now()
	response, err := streamClient.Do(request)
	if err != nil {
		return times, err
	}
	defer response.Body.Close()

	receivedCount := 0
	for data, err := range sse.ReadData(response.Body, job.MaxBody) {
		if err != nil || bytes.HasPrefix(data, []byte(`{"error"`)) {
			return times, cmp.Or(err, fmt.Errorf("the stream ended with %s", data))
		}
		receivedCount += bytes.Count(data, []byte(tokenText))
		if receivedCount > 0 && times.firstToken == 0 {
			times.firstToken = time.Since(start)
		}
	}
	if receivedCount != tokenCount {
		return times, fmt.Errorf("tokens with status %d: actual %d, expected %d", response.StatusCode, receivedCount, tokenCount)
	}
	times.end = time.Since(start)
	return times, nil
}

// runStreams starts requestCount streams, one in each interval, whether or not earlier ones have ended.
func runStreams(requestCount int, interval time.Duration, read func() (streamTimes, error)) (firstTokens, ends []time.Duration, err error) {
	firstTokens = make([]time.Duration, requestCount)
	ends = make([]time.Duration, requestCount)
	var group errgroup.Group
	start := time.Now()
	for i := range requestCount {
		time.Sleep(time.Until(start.Add(time.Duration(i) * interval)))
		group.Go(func() error {
			times, err := read()
			firstTokens[i] = times.firstToken
			ends[i] = times.end
			return err
		})
	}
	return firstTokens, ends, group.Wait()
}

func getPercentileMS(durations []time.Duration, percentile int) float64 {
	return slices.Sorted(slices.Values(durations))[(len(durations)*percentile-1)/100].Seconds() * 1000
}

// measureFirstToken compares the time to the first token through a worker with that of a direct call.
func (b benchmark) measureFirstToken(ctx context.Context) error {
	const interval = time.Second / 200
	worker, err := b.startWorker(ctx, "--concurrency", "256") // About 120 streams are open at once.
	if err != nil {
		return err
	}
	defer worker.Stop(syscall.SIGKILL)

	firstTokensByURL := map[string][]time.Duration{}
	for _, url := range []string{b.providerURL, worker.url} {
		read := func() (streamTimes, error) { return readStream(ctx, url, shortModel, shortTokenCount) }
		firstTokensByURL[url], _, err = runStreams(int(b.span/interval), interval, read)
		if err != nil {
			return err
		}
	}
	for _, percentile := range []int{50, 99} {
		direct := getPercentileMS(firstTokensByURL[b.providerURL], percentile)
		added := getPercentileMS(firstTokensByURL[worker.url], percentile) - direct
		printRow("200 streams/s", fmt.Sprintf("first token, p%d", percentile), "%+.1f ms (direct: %.1f ms)", added, direct)
	}
	return nil
}

// measureStreams runs b.streamCount streams, which start within b.span and all run together for another b.span.
func (b benchmark) measureStreams(ctx context.Context) error {
	worker, err := b.startWorker(ctx, "--concurrency", strconv.Itoa(2*b.streamCount)) // Some slots are kept for other pipelines.
	if err != nil {
		return err
	}
	defer worker.Stop(syscall.SIGKILL)

	tokenCount := int(2 * b.span / tokenInterval)
	workload := fmt.Sprintf("%d streams of 50 tokens/s", b.streamCount)
	for _, target := range []struct{ name, url string }{{name: "direct", url: b.providerURL}, {name: "Holdfast", url: worker.url}} {
		read := func() (streamTimes, error) { return readStream(ctx, target.url, longModel, tokenCount) }
		firstTokens, ends, err := runStreams(b.streamCount, b.span/time.Duration(b.streamCount), read)
		if err != nil {
			return err
		}
		printRow(workload, target.name, "first token after %.0f ms (p50) and %.0f ms (p99), last after %.1f s (p99)",
			getPercentileMS(firstTokens, 50), getPercentileMS(firstTokens, 99), getPercentileMS(ends, 99)/1000)
	}
	printRow(workload, "peak memory", "%.0f MB", proc.ReadPeakMemoryMB(worker.Process))
	printRow(workload, "CPU per token", "%.1f µs", proc.ReadCPUSeconds(worker.Process)*1e6/float64(tokenCount*b.streamCount))
	return nil
}
