//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/job"
)

const (
	historyUserCount = 1000
	// maxHistoryBacklog bounds the number of jobs that are submitted but not finished.
	maxHistoryBacklog = 4 * jobsPerBulkSubmit
	// querySampleCount is the number of requests of each kind, of which the median duration is reported.
	querySampleCount = 9
	// pageSize is the limit of a request to /jobs.
	pageSize = 100

	restartMemoryLimitMB = 512
)

func formatUserName(jobNumber int) string { return "user-" + strconv.Itoa(jobNumber%historyUserCount) }

// measureHistory runs many jobs, and then measures a worker that keeps all of them in its history: its memory, its
// queries, and its start after kill -9.
func measureHistory(ctx context.Context, t trial) (measurement, error) {
	holdfast := t.getHoldfast()
	start := time.Now()
	result, err := measurePhase(holdfast, t.jobCount, func() error { return runWithBoundedBacklog(ctx, holdfast, t.jobCount) })
	if err != nil {
		return measurement{}, err
	}
	end := time.Now()

	if err := waitUntilReclaimed(ctx, holdfast, t.jobCount); err != nil {
		return measurement{}, err
	}
	// With the default span, the window is longer than the 2 minutes between the garbage collections of an idle process.
	settledMB, err := waitUntilMemorySettles(ctx, holdfast, 10*t.span)
	if err != nil {
		return measurement{}, err
	}
	queryMetrics, err := measureHistoryQueries(ctx, t, start, end)
	if err != nil {
		return measurement{}, err
	}
	restartMetrics, err := measureLimitedRestart(ctx, holdfast)

	result.workloadMetrics = slices.Concat(
		[]metric{result.getThroughputMetric(), {name: settledMemoryMetric, value: settledMB}}, queryMetrics, restartMetrics)
	return result, err
}

// runWithBoundedBacklog submits jobCount jobs while the worker runs them, and returns once all have finished.
func runWithBoundedBacklog(ctx context.Context, holdfast *holdfastSystem, jobCount int) error {
	newRequest := func(jobNumber int) job.Request {
		request := holdfast.newRequest(workPipeline, jobNumber)
		request.User = formatUserName(jobNumber)
		return request
	}
	submittedCount := 0
	err := submitInChunks(jobCount, newRequest, func(requests []job.Request) error {
		submittedCount += len(requests)
		if err := waitForFinishedCount(ctx, holdfast, holdfast.CountFinished, submittedCount-maxHistoryBacklog); err != nil {
			return err
		}
		return holdfast.submitChunk(ctx, requests)
	})
	if err != nil {
		return err
	}
	return holdfast.WaitUntilFinished(ctx, jobCount)
}

// waitUntilReclaimed returns once the jobs stream holds at most one message for every 1,000 of jobCount jobs, plus ten.
func waitUntilReclaimed(ctx context.Context, holdfast *holdfastSystem, jobCount int) error {
	js, err := jetstream.New(holdfast.nc)
	if err != nil {
		return err
	}
	maxMessageCount := uint64(jobCount/1000 + 10)
	return waitWithInterval(ctx, holdfast, time.Second, func() error {
		stream, err := js.Stream(ctx, "HOLDFAST_JOBS")
		if err != nil {
			return err
		}
		messageCount := stream.CachedInfo().State.Msgs
		if messageCount > maxMessageCount {
			return fmt.Errorf("messages in HOLDFAST_JOBS: actual %d, expected at most %d", messageCount, maxMessageCount)
		}
		return nil
	})
}

// waitUntilMemorySettles returns the resident memory once it has not fallen by 2% for the duration of window.
func waitUntilMemorySettles(ctx context.Context, measured system, window time.Duration) (residentMB float64, err error) {
	windowStart := time.Now()
	windowStartMB := proc.ReadResidentMemoryMB(measured.Processes()...)
	err = waitWithInterval(ctx, measured, time.Second, func() error {
		residentMB = proc.ReadResidentMemoryMB(measured.Processes()...)
		if residentMB < 0.98*windowStartMB {
			windowStart = time.Now()
			windowStartMB = residentMB
		}
		if time.Since(windowStart) < window {
			return fmt.Errorf("resident memory fell to %.0f MB within the last %s", windowStartMB, window)
		}
		return nil
	})
	return residentMB, err
}

// historyQuery is one kind of request to the HTTP API.
type historyQuery struct {
	metricName string
	// formatPath returns the path and the query string of one sample. A page is different in each sample.
	formatPath func(sampleIndex int) string
	// checkBody returns an error unless the response contains the expected jobs.
	checkBody func(body []byte) error
}

// measureHistoryQueries times the queries on the trial's jobs, which were submitted and finished between start and end.
func measureHistoryQueries(ctx context.Context, t trial, start, end time.Time) (metrics []metric, err error) {
	newPageCheck := func(minJobCount int) func([]byte) error {
		return func(body []byte) error {
			return checkCount("listed jobs", min(int(gjson.GetBytes(body, "jobs.#").Int()), minJobCount), minJobCount)
		}
	}
	formatTime := func(instant time.Time) string { return url.QueryEscape(instant.UTC().Format(time.RFC3339Nano)) }
	queries := []historyQuery{
		{
			metricName: userPageMetric,
			formatPath: func(sampleIndex int) string {
				return fmt.Sprintf("/jobs?user=%s&limit=%d", formatUserName(sampleIndex%t.jobCount), pageSize)
			},
			checkBody: newPageCheck(min(pageSize, max(1, t.jobCount/historyUserCount))),
		},
		{
			metricName: timePageMetric,
			// The ranges end at different times in the second half of the run.
			formatPath: func(sampleIndex int) string {
				until := end.Add(-end.Sub(start) * time.Duration(sampleIndex) / (2 * querySampleCount))
				return fmt.Sprintf("/jobs?since=%s&until=%s&limit=%d", formatTime(start), formatTime(until), pageSize)
			},
			checkBody: newPageCheck(min(pageSize, t.jobCount)),
		},
		{
			metricName: dailyUsageMetric,
			formatPath: func(int) string { return "/usage?by=day" },
			checkBody: func(body []byte) error {
				jobCount := 0
				for _, count := range gjson.GetBytes(body, "usage.#.jobs").Array() {
					jobCount += int(count.Int())
				}
				return checkCount("jobs of all days", jobCount, t.jobCount)
			},
		},
	}

	for _, query := range queries {
		milliseconds, err := query.measureMedianMilliseconds(ctx, t.getHoldfast().httpURL)
		if err != nil {
			return nil, err
		}
		metrics = append(metrics, metric{name: query.metricName, value: milliseconds})
	}
	return metrics, nil
}

func (q historyQuery) measureMedianMilliseconds(ctx context.Context, baseURL string) (float64, error) {
	samples := make([]float64, querySampleCount)
	for i := range samples {
		start := time.Now()
		body, err := fetchBody(ctx, baseURL+q.formatPath(i))
		samples[i] = time.Since(start).Seconds() * 1000
		if err := cmp.Or(err, q.checkBody(body)); err != nil {
			return 0, fmt.Errorf("GET %s: %w", q.formatPath(i), err)
		}
	}
	slices.Sort(samples)
	return computeMedian(samples), nil
}

// fetchBody returns the body of the response to a GET, or an error unless its status is 200.
func fetchBody(ctx context.Context, requestURL string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, requestURL, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %s: %.200q", response.Status, body)
	}
	return body, err
}

// measureLimitedRestart kills the worker, and starts another under restartMemoryLimitMB. If the machine does not allow
// a cgroup, the worker starts without a limit, and the reported limit is 0.
func measureLimitedRestart(ctx context.Context, holdfast *holdfastSystem) (metrics []metric, err error) {
	holdfast.Close()
	limit := metric{name: "restart: memory limit, MB (0 is none)", value: restartMemoryLimitMB, isInformational: true}
	holdfast.cgroup, err = createMemoryCgroup(restartMemoryLimitMB * 1e6)
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench: restarting without a memory limit:", err)
		limit.value = 0
	}

	result, err := measureStartup(ctx, holdfast)
	if err != nil {
		return nil, fmt.Errorf("restarting with a memory limit of %g MB: %w", limit.value, err)
	}
	metrics = []metric{limit}
	for _, entry := range result.listMetrics() {
		entry.name = "restart: " + entry.name
		metrics = append(metrics, entry)
	}
	return metrics, nil
}
