//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// operation is one row of the table.
type operation struct {
	name       string
	title      string
	interfaces []interfaceKind
	// takeSample times one call. It must not change the number of dead letters or of unfinished jobs.
	takeSample func(context.Context, *system, interfaceKind) (time.Duration, error)
}

func listOperations() []operation {
	all := []interfaceKind{goInterface, cliInterface, httpInterface, natsInterface}
	allButNATS := []interfaceKind{goInterface, cliInterface, httpInterface}
	onlyHTTP := []interfaceKind{httpInterface}
	return []operation{
		{name: "start", title: "Start a command", interfaces: []interfaceKind{cliInterface}, takeSample: timeCommandStart},
		{name: "submit", title: "Submit", interfaces: all, takeSample: timeSubmit},
		{name: "wait", title: "Submit and wait", interfaces: all, takeSample: timeSubmitAndWait},
		{name: "get", title: "Get", interfaces: all, takeSample: timeGet},
		{name: "cancel", title: "Cancel", interfaces: allButNATS, takeSample: timeCancel},
		{name: "jobs", title: "List jobs, 50", interfaces: allButNATS, takeSample: timeJobList},
		{name: "filter", title: "List dead jobs, 50", interfaces: allButNATS, takeSample: timeFilteredJobList},
		{name: "usage", title: "Usage by pipeline", interfaces: allButNATS, takeSample: timeUsage},
		{name: "list", title: "DLQ list, 50", interfaces: allButNATS, takeSample: timeDLQList},
		{name: "stats", title: "DLQ stats", interfaces: allButNATS, takeSample: timeDLQStats},
		{name: "retry", title: "Replay 1 by id", interfaces: allButNATS, takeSample: timeReplayByID},
		{name: "replay", title: "Replay 10 by filter", interfaces: allButNATS, takeSample: timeReplayByFilter},
		{name: "batch", title: "Batch status", interfaces: allButNATS, takeSample: timeBatchStatus},
		{name: "export", title: "Batch export", interfaces: allButNATS, takeSample: timeBatchExport},
		{name: "status", title: "Status", interfaces: allButNATS, takeSample: timeStatus},
		{name: "chat", title: "Chat completion", interfaces: onlyHTTP, takeSample: timeChatCompletion},
		{name: "models", title: "List models", interfaces: onlyHTTP, takeSample: timeModelList},
	}
}

// timeCommandStart times a command that only prints its help, which is the fixed cost in every CLI sample.
func timeCommandStart(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[bool]{
		command: "submit get --help",
		decode: func(output []byte, hasUsage *bool) error {
			*hasUsage = bytes.Contains(output, []byte("Usage:"))
			return nil
		},
		check: func(hasUsage bool) error { return checkEqual("whether the usage was printed", hasUsage, true) },
	}.measureLatency(ctx, s, kind)
}

func timeBatchStatus(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[client.Batch]{
		callGo:  func() (client.Batch, error) { return s.client.Batch(ctx, batchName) },
		command: "submit batch status " + batchName,
		route:   "GET /batches/" + batchName,
		check: func(actual client.Batch) error {
			return cmp.Or(checkEqual("state", actual.State, "done"), checkEqual("done rows", actual.Done, s.batchRowCount))
		},
	}.measureLatency(ctx, s, kind)
}

func timeBatchExport(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[[]job.Job]{
		callGo: func() (results []job.Job, err error) {
			err = s.client.BatchResults(ctx, batchName, func(_ job.Row, result job.Job) error {
				results = append(results, result)
				return nil
			})
			return results, err
		},
		command: "submit batch results " + batchName,
		route:   "GET /batches/" + batchName + "/results",
		decode:  decodeJSONLines,
		check: func(results []job.Job) error {
			err := checkEqual("rows", len(results), s.batchRowCount)
			for i, result := range results {
				err = cmp.Or(err, checkEchoed(result, newInput(acceptedKey, i, s.jobBytes)))
			}
			return err
		},
	}.measureLatency(ctx, s, kind)
}

func decodeJSONLines(encoded []byte, results *[]job.Job) error {
	for line := range bytes.Lines(encoded) {
		var result job.Job
		if err := jsonx.Unmarshal(line, &result); err != nil {
			return err
		}
		*results = append(*results, result)
	}
	return nil
}

func timeStatus(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[client.Status]{
		callGo:  func() (client.Status, error) { return s.client.Status(ctx) },
		command: "worker status",
		route:   "GET /status",
		check: func(actual client.Status) error {
			var pendingCount, waitingCount int
			for _, pipeline := range actual.Pipelines {
				pendingCount += pipeline.Pending
				waitingCount += pipeline.Waiting
			}
			return errors.Join(
				s.checkDLQStats(actual.DLQ),
				checkEqual("workers", len(actual.Workers), 1),
				checkEqual("pipelines", len(actual.Pipelines), s.pipelineCount),
				checkEqual("pending jobs", pendingCount, 0),
				checkEqual("waiting jobs", waitingCount, s.delayedJobCount))
		},
	}.measureLatency(ctx, s, kind)
}

func decodeJSONDocument(encoded []byte, document *gjson.Result) error {
	*document = gjson.ParseBytes(encoded)
	return nil
}

func timeChatCompletion(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	request := s.newRequest()
	messages := `[{"role":"user","content":` + gjson.GetBytes(request.Input, "text").Raw + `}]`
	return call[gjson.Result]{
		route:  "POST /v1/chat/completions",
		body:   fmt.Appendf(nil, `{"model":%q,"messages":%s}`, request.Pipeline, messages),
		decode: decodeJSONDocument,
		check: func(actual gjson.Result) error {
			return checkEqual("content", actual.Get("choices.0.message.content").Str, `{"messages":`+messages+`}`)
		},
	}.measureLatency(ctx, s, kind)
}

func timeModelList(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[gjson.Result]{
		route:  "GET /v1/models",
		decode: decodeJSONDocument,
		check: func(actual gjson.Result) error {
			return checkEqual("models", int(actual.Get("data.#").Int()), s.pipelineCount)
		},
	}.measureLatency(ctx, s, kind)
}
