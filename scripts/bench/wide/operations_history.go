//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
)

func timeJobList(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[client.JobPage]{
		callGo:  func() (client.JobPage, error) { return s.client.Jobs(ctx, client.JobFilter{}, "") },
		command: "submit list",
		route:   "GET /jobs",
		check: func(actual client.JobPage) error {
			return cmp.Or(checkEqual("jobs", len(actual.Jobs), defaultPageSize), checkEqual("has a next page", actual.Next != "", true))
		},
	}.measureLatency(ctx, s, kind)
}

func timeFilteredJobList(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[client.JobPage]{
		callGo:  func() (client.JobPage, error) { return s.client.Jobs(ctx, client.JobFilter{State: job.Dead}, "") },
		command: "submit list --state dead",
		route:   "GET /jobs?state=dead",
		check: func(actual client.JobPage) error {
			err := checkEqual("jobs", len(actual.Jobs), defaultPageSize)
			for _, listed := range actual.Jobs {
				err = cmp.Or(err, checkEqual("state", listed.State, job.Dead))
			}
			return err
		},
	}.measureLatency(ctx, s, kind)
}

type usageResponse struct {
	Usage []client.UsageTotal `json:"usage"`
}

func timeUsage(ctx context.Context, s *system, kind interfaceKind) (time.Duration, error) {
	return call[usageResponse]{
		callGo: func() (usageResponse, error) {
			totals, err := s.client.Usage(ctx, client.UsageQuery{By: client.ByPipeline})
			return usageResponse{Usage: totals}, err
		},
		command: "worker usage --by pipeline",
		route:   "GET /usage?by=pipeline",
		check: func(actual usageResponse) error {
			// Other operations finish further jobs, so the populated count is a lower bound.
			jobCount, minJobCount := countJobs(actual.Usage), s.storedJobCount-s.delayedJobCount+s.batchRowCount
			if jobCount < minJobCount {
				return fmt.Errorf("jobs: actual %d, expected at least %d", jobCount, minJobCount)
			}
			return nil
		},
	}.measureLatency(ctx, s, kind)
}

func countJobs(totals []client.UsageTotal) (jobCount int) {
	for _, total := range totals {
		jobCount += int(total.Jobs)
	}
	return jobCount
}
