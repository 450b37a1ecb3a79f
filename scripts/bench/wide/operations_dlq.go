//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/job"
)

func timeDLQList(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[dlq.Page]{
		callGo:  func() (dlq.Page, error) { return s.client.DeadLetters(ctx, dlq.Filter{}, 0) },
		command: "worker dlq list",
		route:   "GET /dlq",
		check: func(actual dlq.Page) error {
			return cmp.Or(
				checkEqual("dead letters", len(actual.DeadLetters), defaultPageSize),
				checkEqual("whether there is a next page", actual.Next != 0, s.deadLetterCount > defaultPageSize))
		},
	}.measureLatency(ctx, s, kind)
}

func (s *system) checkDLQStats(actual dlq.Stats) error {
	return cmp.Or(
		checkEqual("dead letters", actual.Total, s.deadLetterCount),
		checkEqual("rejected dead letters", actual.ByErrorType[job.Rejected], s.deadLetterCount),
		checkEqual("pipelines with dead letters", len(actual.ByPipeline), min(s.pipelineCount, s.deadLetterCount)))
}

func timeDLQStats(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[dlq.Stats]{
		callGo:  func() (dlq.Stats, error) { return s.client.DeadLetterStats(ctx) },
		command: "worker dlq stats",
		route:   "GET /dlq/stats",
		check:   s.checkDLQStats,
	}.measureLatency(ctx, s, kind)
}

// createDeadLetters submits count jobs while the provider rejects every call. A replay of them succeeds.
func (s *system) createDeadLetters(ctx context.Context, count int) ([]job.Request, error) {
	s.isRejecting.Store(true)
	defer s.isRejecting.Store(false)
	requests := make([]job.Request, count)
	for i := range requests {
		requests[i] = s.newRequest()
	}
	if err := s.submitRequests(ctx, requests...); err != nil {
		return nil, err
	}

	// A dead job's result message precedes its dead letter, but Wait returns only when the dead letter exists.
	for _, request := range requests {
		if _, err := s.client.Wait(ctx, request.ID); err != nil {
			return nil, err
		}
	}
	return requests, nil
}

// newReplayCall returns a call that must replay the jobs of requests. filter, cliArgs and httpBody each select those jobs.
func (s *system) newReplayCall(
	ctx context.Context, requests []job.Request, filter dlq.Filter, cliArgs, httpBody string,
) call[dlq.Report] {
	return call[dlq.Report]{
		callGo:  func() (dlq.Report, error) { return s.client.Replay(ctx, filter, dlq.ReplayOptions{}) },
		command: "worker dlq replay " + cliArgs,
		route:   "POST /dlq/replay",
		body:    []byte(httpBody),
		check: func(actual dlq.Report) error {
			return cmp.Or(checkEqual("replayed jobs", actual.Replayed, len(requests)), s.waitUntilEchoed(ctx, requests...))
		},
	}
}

func timeReplayByID(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	requests, err := s.createDeadLetters(ctx, 1)
	if err != nil {
		return 0, err
	}
	id := requests[0].ID
	replay := s.newReplayCall(ctx, requests, dlq.Filter{IDs: []string{id}}, id, fmt.Sprintf(`{"ids":[%q]}`, id))
	return replay.measureLatency(ctx, s, kind)
}

func timeReplayByFilter(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	requests, err := s.createDeadLetters(ctx, 10)
	if err != nil {
		return 0, err
	}
	replay := s.newReplayCall(ctx, requests, dlq.Filter{Component: "echo"}, "--component echo", `{"component":"echo"}`)
	return replay.measureLatency(ctx, s, kind)
}
