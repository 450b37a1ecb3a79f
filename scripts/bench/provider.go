//go:build linux

package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"
)

// The provider replies to any other path with an OpenAI chat completion.
const (
	// jobPath replies as the providerBehaviour says.
	jobPath = "/job"
	// downPath always replies with status 503.
	downPath = "/down"
)

// providerBehaviour is how the provider replies to calls to jobPath. A failed call gets status 503 immediately.
type providerBehaviour struct {
	// delay is the minimum duration of a successful call.
	delay time.Duration
	// maxJitter is the upper bound of a random duration that is added to delay.
	maxJitter time.Duration
	// failsOnce fails the first call of each job.
	failsOnce bool
	// hasOutage fails every call for the provider's outageDuration, once countJobsBeforeOutage jobs have been served.
	hasOutage bool
}

// countJobsBeforeOutage returns how many of jobCount jobs are served before the outage: one for every ten that it affects.
func countJobsBeforeOutage(jobCount int) int { return jobCount / 11 }

// provider is the local HTTP server that jobs call. It runs in the harness, and uses fasthttp to leave the cores to the system.
type provider struct {
	providerBehaviour
	url            string
	listener       net.Listener
	outageDuration time.Duration

	mu sync.Mutex
	// callsByJob is indexed by job number.
	callsByJob []jobCalls
	counters   providerCounters
}

// jobCalls summarises the calls of one job.
type jobCalls struct {
	servedCount     int
	lastFailureTime time.Time
	// retryDelay is the time from the last failed call to the call that was served.
	retryDelay time.Duration
}

type providerCounters struct {
	servedCount int
	failedCount int
	// outageEnd is zero until the outage starts.
	outageEnd time.Time
}

// startProvider starts a provider for jobCount jobs. With a nil behaviour, it fails every call to jobPath.
func startProvider(behaviour *providerBehaviour, jobCount int, outageDuration time.Duration) (*provider, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &provider{url: "http://" + listener.Addr().String(), listener: listener, outageDuration: outageDuration}
	if behaviour != nil {
		p.providerBehaviour = *behaviour
		p.callsByJob = make([]jobCalls, jobCount)
	}

	server := &fasthttp.Server{
		Handler:               p.newHandler(),
		MaxRequestBodySize:    16 << 20,
		NoDefaultDate:         true,
		NoDefaultServerHeader: true,
		Logger:                log.New(io.Discard, "", 0),
	}
	go server.Serve(listener) //nolint:errcheck // If the server stops early, the trial's calls fail.
	return p, nil
}

func (p *provider) newHandler() fasthttp.RequestHandler {
	return func(request *fasthttp.RequestCtx) {
		request.SetContentType("application/json")
		path := string(request.Path())
		if path != jobPath && path != downPath {
			request.SetBody(formatCompletion(request.PostBody()))
			return
		}

		isServed := path == jobPath && p.recordCall(gjson.GetBytes(request.PostBody(), "n"))
		if !isServed {
			request.SetStatusCode(fasthttp.StatusServiceUnavailable)
			return
		}
		time.Sleep(p.delay + rand.N(p.maxJitter+1))
		request.SetBodyString(deriveOutputJSON(request.PostBody()))
	}
}

// formatCompletion returns a chat completion whose content is the first mainShape.textBytes bytes of the prompt in
// requestBody. It does not parse requestBody, which may have megabytes.
func formatCompletion(requestBody []byte) []byte {
	_, prompt, _ := bytes.Cut(requestBody, []byte(`"content":"`))
	return fmt.Appendf(nil, `{"choices":[{"message":{"role":"assistant","content":"%s"},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":1000,"completion_tokens":500}}`, prompt[:min(len(prompt), mainShape.textBytes)])
}

// Close closes the listener. Open connections close when the workers exit.
func (p *provider) Close() { p.listener.Close() }

// recordCall counts a call to jobPath, and decides whether it succeeds. A missing or unknown jobNumber fails.
func (p *provider) recordCall(jobNumber gjson.Result) (isServed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !jobNumber.Exists() || jobNumber.Uint() >= uint64(len(p.callsByJob)) {
		return false
	}

	calls := &p.callsByJob[jobNumber.Uint()]
	now := time.Now()
	if p.hasOutage && p.counters.outageEnd.IsZero() && p.counters.servedCount >= countJobsBeforeOutage(len(p.callsByJob)) {
		p.counters.outageEnd = now.Add(p.outageDuration)
	}
	if now.Before(p.counters.outageEnd) || p.failsOnce && calls.lastFailureTime.IsZero() {
		calls.lastFailureTime = now
		p.counters.failedCount++
		return false
	}

	if !calls.lastFailureTime.IsZero() {
		calls.retryDelay = now.Sub(calls.lastFailureTime)
	}
	calls.servedCount++
	p.counters.servedCount++
	return true
}

func (p *provider) getCounters() providerCounters {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counters
}

// getEarlyRetryShare returns the fraction of jobs that were served less than retryWait after their last failed call.
func (p *provider) getEarlyRetryShare(retryWait time.Duration) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	earlyCount := 0
	for _, calls := range p.callsByJob {
		if calls.retryDelay < retryWait {
			earlyCount++
		}
	}
	return float64(earlyCount) / float64(len(p.callsByJob))
}

// checkServedOnce returns an error unless every job had exactly one successful call.
func (p *provider) checkServedOnce() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for jobNumber, calls := range p.callsByJob {
		if calls.servedCount != 1 {
			return fmt.Errorf("successful calls of job %d: actual %d, expected 1", jobNumber, calls.servedCount)
		}
	}
	return nil
}
