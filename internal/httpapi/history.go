package httpapi

import (
	"net/http"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/job"
)

// listedJobSize is the number of bytes that a page of jobs reserves for each entry of its limit.
const listedJobSize = 4 << 10

func (s *server) listJobs(r *http.Request) (endpoint.Response, error) {
	query := newQueryParser(r, "user", "pipeline", "state", "level", "provider", "batch", "since", "until", "limit", "cursor")
	query.rejectRepeatedParameters()
	filter := client.JobFilter{
		User:     query.Get("user"),
		Pipeline: query.Get("pipeline"),
		State:    job.State(query.Get("state")),
		Level:    job.Level(query.Get("level")),
		Provider: query.Get("provider"),
		Batch:    query.Get("batch"),
		Limit:    int(query.parseUint("limit", client.MaxJobPage)),
	}
	filter.Since, filter.Until = query.parsePeriod()
	if query.err != nil {
		return endpoint.Response{}, query.err
	}

	// A page with the default limit is small enough not to be counted.
	if err := endpoint.GetScope(r.Context()).ListPage.Resize(r.Context(), int64(filter.Limit)*listedJobSize); err != nil {
		return endpoint.Response{}, err
	}
	return endpoint.RespondOK(s.Client.Jobs(r.Context(), filter, query.Get("cursor")))
}

func (s *server) getUsage(r *http.Request) (endpoint.Response, error) {
	query := newQueryParser(r, "by", "since", "until")
	query.rejectRepeatedParameters()
	usageQuery := client.UsageQuery{By: client.UsageDimension(query.Get("by"))}
	usageQuery.Since, usageQuery.Until = query.parsePeriod()
	if query.err != nil {
		return endpoint.Response{}, query.err
	}

	totals, err := s.Client.Usage(r.Context(), usageQuery)
	return endpoint.RespondOK(map[string][]client.UsageTotal{"usage": totals}, err)
}
