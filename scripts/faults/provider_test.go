//go:build linux

package faults

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// provider is an HTTP endpoint that counts the calls of each job.
type provider struct {
	*fake.Server
	t *testing.T

	mu            sync.Mutex
	callCounts    map[string]int
	lastCallTimes map[string]time.Time
	// onReply, if set, is called with each reply before its delay begins. It may change the reply, and must not block.
	onReply func(name string, reply *fake.Reply)
}

// callOutput is the body of a successful reply. It differs for every call, so a job's output identifies the call that produced it.
type callOutput struct {
	Name       string `json:"id"`
	CallNumber int    `json:"call"`
}

// jobInput is the input of every job that newRequests returns.
type jobInput struct {
	Name string `json:"id"`
}

// replyFunc chooses the reply to a call. callNumber counts the calls of the named job, from 1.
type replyFunc func(name string, callNumber int) fake.Reply

func replyWithSuccess(string, int) fake.Reply { return fake.Reply{} }

func newUnavailableReply() fake.Reply { return fake.Reply{Status: http.StatusServiceUnavailable} }

// blockUntilClosed blocks a call until released is closed or the test ends, and then returns a successful reply.
func blockUntilClosed(t *testing.T, released <-chan struct{}) fake.Reply {
	select {
	case <-released:
	case <-t.Context().Done():
	}
	return fake.Reply{}
}

// startProvider starts a provider that replies with chooseReply. A reply whose Status is zero gets a callOutput as its body.
func startProvider(t *testing.T, chooseReply replyFunc) *provider {
	p := &provider{t: t, callCounts: map[string]int{}, lastCallTimes: map[string]time.Time{}}
	p.Server = fake.HTTP(func(call fake.Call) fake.Reply {
		var input jobInput
		if err := jsonx.Unmarshal([]byte(call.Body), &input); err != nil {
			return fake.Reply{Status: http.StatusBadRequest, Body: err.Error()}
		}

		p.mu.Lock()
		p.callCounts[input.Name]++
		callNumber := p.callCounts[input.Name]
		p.lastCallTimes[input.Name] = time.Now()
		onReply := p.onReply
		p.mu.Unlock()

		reply := chooseReply(input.Name, callNumber)
		if reply.Status == 0 {
			reply.Body = fmt.Sprintf(`{"id":%q,"call":%d}`, input.Name, callNumber)
		}
		if onReply != nil {
			onReply(input.Name, &reply)
		}
		return reply
	})
	p.Discard()
	t.Cleanup(p.Close)
	return p
}

func (p *provider) countCalls(name string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.callCounts[name]
}

// getLastCallTime returns the zero time if the named job has made no call.
func (p *provider) getLastCallTime(name string) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lastCallTimes[name]
}

func (p *provider) setOnReply(onReply func(name string, reply *fake.Reply)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onReply = onReply
}

// waitForCalls returns once the provider has received totalCount calls since it started.
func (p *provider) waitForCalls(totalCount int) {
	p.t.Helper()
	assert.NoError(p.t, p.Await(newTimeoutContext(p.t), totalCount))
}

// requireDone stops the test unless actual is done with the output of one of its own calls. It returns that call's number.
func (p *provider) requireDone(actual job.Job) (callNumber int) {
	p.t.Helper()
	var output callOutput
	err := jsonx.Unmarshal(actual.Output, &output)
	callCount := p.countCalls(actual.ID)
	if actual.State != job.Done || err != nil || output.Name != actual.ID || output.CallNumber < 1 || output.CallNumber > callCount {
		p.t.Fatalf("expected a job that is done with the output of one of its %d calls, actual %s", callCount, formatJob(actual))
	}
	return output.CallNumber
}

// requireDead stops the test unless actual is dead with the error type expected.
func requireDead(t *testing.T, actual job.Job, expected job.ErrorType) {
	t.Helper()
	if !isDeadWithError(actual, expected) {
		t.Fatalf("expected a dead job with error type %s, actual %s", expected, formatJob(actual))
	}
}

func isDeadWithError(actual job.Job, errorType job.ErrorType) bool {
	return actual.State == job.Dead && actual.Error != nil && actual.Error.Type == errorType
}

func formatJob(actual job.Job) string {
	encoded, err := jsonx.Marshal(actual)
	if err != nil {
		return err.Error()
	}
	return string(encoded)
}

// countCalledJobs returns the number of jobs that have made at least one call.
func (p *provider) countCalledJobs() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.callCounts)
}
