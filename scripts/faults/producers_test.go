//go:build linux

package faults

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/timeutil"
	"github.com/holdfast/holdfast/job"
)

// A submit method is a way to submit jobs. Each constant is the prefix of the names of that method's jobs.
const (
	clientMethod       = "client"
	httpMethod         = "http"
	natsMethod         = "nats"
	autoIDBulkMethod   = autoIDPrefix + "_bulk"
	autoIDSingleMethod = autoIDPrefix + "_single"
	autoIDHTTPMethod   = autoIDPrefix + "_http"

	submitMethodCount = 6
)

// producerTimeout limits each submit and cancel of a producer.
const producerTimeout = time.Second

// producerGroup is the goroutines that put a continuous load on a system.
// They never submit a job twice, because the second submit would hide the loss of the first.
type producerGroup struct {
	system     *system
	provider   *provider
	connection *connection
	goroutines sync.WaitGroup
}

// submitFunc submits jobs whose names start with prefix. It returns the number of intervals to sleep before its next call.
type submitFunc func(ctx context.Context, prefix string, random *rand.Rand) (intervalCount int)

// startProducers starts countPerMethod producers for each submit method. They run until stop is called.
func (s *system) startProducers(api *provider, countPerMethod int, interval time.Duration) (stop func()) {
	group := &producerGroup{system: s, provider: api, connection: s.openConnection()}
	ctx, cancel := context.WithCancel(s.t.Context())
	for method, submit := range map[string]submitFunc{
		clientMethod:       group.submitFixedCount,
		autoIDBulkMethod:   group.submitRandomCount,
		autoIDSingleMethod: group.submitConcurrently,
		httpMethod:         group.newJSONSubmitFunc(group.postRequest),
		autoIDHTTPMethod:   group.newJSONSubmitFunc(group.postRequest),
		natsMethod:         group.newJSONSubmitFunc(group.publishRequest),
	} {
		for producerIndex := range countPerMethod {
			group.goroutines.Go(func() { group.runProducer(ctx, method, producerIndex, interval, submit) })
		}
	}

	stop = func() {
		cancel()
		group.goroutines.Wait()
		group.connection.close()
	}
	s.t.Cleanup(stop)
	return stop
}

// runProducer calls submit repeatedly until ctx is done. It does not interrupt a submit that is in progress then.
func (g *producerGroup) runProducer(ctx context.Context, method string, producerIndex int, interval time.Duration, submit submitFunc) {
	random := rand.New(rand.NewPCG(*randomSeed, uint64(producerIndex)))
	for i := 0; ctx.Err() == nil; i++ {
		g.waitForBacklogBelowLimit(ctx)
		submitCtx, cancel := context.WithTimeout(g.system.t.Context(), producerTimeout)
		intervalCount := submit(submitCtx, fmt.Sprint(method, "-", producerIndex, "-", i), random)
		cancel()
		timeutil.Sleep(ctx, time.Duration(intervalCount)*interval)
	}
}

// waitForBacklogBelowLimit keeps the load within what the machine can run. On a slow one, the backlog would otherwise
// grow for as long as faults are injected, and could not be drained within a test's timeout.
func (g *producerGroup) waitForBacklogBelowLimit(ctx context.Context) {
	const maxBacklog = 3000
	for {
		acceptedCount := g.system.countAccepted()
		maxCancelledCount := acceptedCount / 25 // a cancelled job may never be called
		if acceptedCount-g.provider.countCalledJobs() <= maxBacklog+maxCancelledCount || !timeutil.Sleep(ctx, pollInterval) {
			return
		}
	}
}

func (g *producerGroup) submitFixedCount(ctx context.Context, prefix string, _ *rand.Rand) (intervalCount int) {
	const jobCount = 8
	g.submitAndCancelSome(ctx, newNames(prefix, jobCount)...)
	return 1
}

// submitRandomCount submits 2 to 200 jobs in one call. The count is log-uniform, so its median is 20.
func (g *producerGroup) submitRandomCount(ctx context.Context, prefix string, random *rand.Rand) (intervalCount int) {
	jobCount := int(math.Round(2 * math.Pow(100, random.Float64())))
	g.submitAndCancelSome(ctx, newNames(prefix, jobCount)...)
	return 1 + jobCount/4
}

// submitConcurrently submits each of several jobs in a call of its own.
func (g *producerGroup) submitConcurrently(ctx context.Context, prefix string, _ *rand.Rand) (intervalCount int) {
	const jobCount = 4
	var submits sync.WaitGroup
	for _, name := range newNames(prefix, jobCount) {
		submits.Go(func() { g.submitAndCancelSome(ctx, name) })
	}
	submits.Wait()
	return jobCount
}

// submitAndCancelSome submits the named jobs through the Go client. It cancels 1% of them immediately, and another 1%
// after 30 ms, when they may be running or waiting for a retry.
func (g *producerGroup) submitAndCancelSome(ctx context.Context, names ...string) {
	for i, result := range g.connection.client.SubmitAll(ctx, newRequests(names)) {
		g.system.recordSubmit(names[i], result.Job.ID, result.Err)
		percentile := hashToPercentile("cancel", names[i])
		if result.Err != nil || percentile >= 2 {
			continue
		}

		g.goroutines.Go(func() {
			time.Sleep(time.Duration(percentile) * 30 * time.Millisecond)
			ctx, cancel := context.WithTimeout(g.system.t.Context(), producerTimeout)
			defer cancel()
			_ = g.system.cancelAndRecord(ctx, g.connection.client, names[i]) // The submission log records the outcome.
		})
	}
}

// newJSONSubmitFunc returns a submitFunc that encodes one request as JSON and passes it to send.
func (g *producerGroup) newJSONSubmitFunc(send func(ctx context.Context, body []byte) (id string, err error)) submitFunc {
	return func(ctx context.Context, name string, _ *rand.Rand) int {
		var id string
		body, err := jsonx.Marshal(newRequests([]string{name})[0])
		if err == nil {
			id, err = send(ctx, body)
		}
		g.system.recordSubmit(name, id, err)
		return 1
	}
}

// publishRequest submits a job on NATS. The acknowledgement has no job id, so id is always empty.
func (g *producerGroup) publishRequest(ctx context.Context, body []byte) (id string, err error) {
	_, err = g.connection.js.Publish(ctx, "holdfast.submit."+pipelineName, body)
	return "", err
}

// postRequest submits a job to the first worker's HTTP API.
func (g *producerGroup) postRequest(ctx context.Context, body []byte) (id string, err error) {
	status, responseBody, err := g.system.worker.sendRequest(ctx, http.MethodPost, "/jobs", bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	if status != http.StatusOK && status != http.StatusAccepted {
		return "", fmt.Errorf("POST /jobs: status %d", status)
	}

	var accepted job.Job
	err = jsonx.Unmarshal(responseBody, &accepted)
	return accepted.ID, err
}
