package httpapi

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"slices"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/job"
)

// Bounds on the estimated size of one dead letter in a page. A page omits large bodies.
const (
	minListedSize = 1 << 10
	maxListedSize = 64 << 10
)

// CheckErrorType returns an error if no dead letter can have errorType. The empty type, which matches all, is valid.
func CheckErrorType(errorType job.ErrorType) error {
	if errorType != "" && !slices.Contains(job.ErrorTypes(), errorType) {
		return endpoint.Invalidf("%q is not one of the error types %v",
			job.TruncateString(string(errorType), maxQuotedLength), job.ErrorTypes())
	}
	return nil
}

func (s *server) listDeadLetters(r *http.Request) (endpoint.Response, error) {
	query := newQueryParser(r, "pipeline", "error", "component", "since", "older_than", "limit", "cursor")
	filter := dlq.Filter{
		Pipeline:  query.Get("pipeline"),
		Error:     job.ErrorType(query.Get("error")),
		Component: query.Get("component"),
		Since:     query.parseDuration("since"),
		OlderThan: query.parseDuration("older_than"),
		Limit:     int(query.parseUint("limit", dlq.MaxPage)),
	}
	cursor := query.parseUint("cursor", math.MaxInt64)
	if query.err != nil {
		return endpoint.Response{}, query.err
	}
	if err := CheckErrorType(filter.Error); err != nil {
		return endpoint.Response{}, err
	}
	return endpoint.RespondOK(s.readDeadLetterPage(r.Context(), filter, cursor))
}

// readDeadLetterPage reserves memory for the largest page that filter allows, reads the page, and then shrinks the
// reservation to the page's size.
func (s *server) readDeadLetterPage(ctx context.Context, filter dlq.Filter, cursor uint64) (dlq.Page, error) {
	const defaultLimit = 50
	reservation := endpoint.GetScope(ctx).ListPage
	maxSize := int64(max(filter.Limit, defaultLimit)) * maxListedSize
	if err := reservation.Resize(ctx, maxSize); err != nil {
		return dlq.Page{}, err
	}

	page, err := s.Client.DeadLetters(ctx, filter, cursor)
	if err != nil {
		return dlq.Page{}, err
	}
	return page, reservation.Resize(ctx, min(estimatePageSize(page), maxSize))
}

func estimatePageSize(page dlq.Page) int64 {
	size := 0
	for _, deadLetter := range page.DeadLetters {
		size += minListedSize + len(deadLetter.Input) + len(deadLetter.Raw) + len(deadLetter.Output)
		for _, step := range deadLetter.Steps {
			size += len(step.Output)
		}
	}
	return int64(size)
}

func (s *server) getDeadLetter(r *http.Request) (endpoint.Response, error) {
	return endpoint.RespondOK(s.Client.DeadLetter(r.Context(), r.PathValue("id")))
}

func (s *server) getDeadLetterStats(r *http.Request) (endpoint.Response, error) {
	return endpoint.RespondOK(s.Client.DeadLetterStats(r.Context()))
}

func (s *server) purgeDeadLetter(r *http.Request) (endpoint.Response, error) {
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}
	const dryRun = false
	return endpoint.RespondOK(s.Client.Purge(r.Context(), dlq.Filter{IDs: []string{r.PathValue("id")}}, dryRun))
}

// resolveDeadLetter completes a dead job with the output in the request's body.
func (s *server) resolveDeadLetter(r *http.Request) (endpoint.Response, error) {
	if err := checkParameterNames(r, "id"); err != nil {
		return endpoint.Response{}, err
	}
	var body struct {
		Output json.RawMessage `json:"output"`
	}
	if err := endpoint.ReadObject(r, &body, `{"output": "The answer"}`); err != nil {
		return endpoint.Response{}, err
	}
	if len(body.Output) == 0 {
		return endpoint.Response{}, endpoint.Invalidf("the body has no output")
	}
	return endpoint.RespondOK(s.Client.Resolve(r.Context(), r.PathValue("id"), body.Output))
}
