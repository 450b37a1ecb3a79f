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
	"github.com/holdfast/holdfast/job"
)

const (
	allowedCallsPerSecond = 100
	inputTokensPerCall    = 150
	outputTokensPerCall   = 50
)

// rateLimitedModel is a fake model that accepts allowedCallsPerSecond calls in any second, and replies 429 to the rest.
type rateLimitedModel struct {
	// rejectionHeader is sent with every 429. It may be nil.
	rejectionHeader http.Header

	mu            sync.Mutex
	acceptTimes   []time.Time
	rejectedCount int
	inFlight      int
	peakInFlight  int
}

func (m *rateLimitedModel) handleCall(fake.Call) fake.Reply {
	m.mu.Lock()
	now := time.Now()
	windowStartIndex := len(m.acceptTimes) - allowedCallsPerSecond
	if windowStartIndex >= 0 && now.Sub(m.acceptTimes[windowStartIndex]) < time.Second {
		m.rejectedCount++
		m.mu.Unlock()
		return fake.Reply{Status: http.StatusTooManyRequests, Header: m.rejectionHeader}
	}
	m.acceptTimes = append(m.acceptTimes, now)
	m.inFlight++
	m.peakInFlight = max(m.peakInFlight, m.inFlight)
	m.mu.Unlock()

	time.Sleep(20 * time.Millisecond) // This simulates the model's latency.

	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight--
	return fake.Reply{Text: "ok", Usage: job.Usage{InputTokens: inputTokensPerCall, OutputTokens: outputTokensPerCall}}
}

func (m *rateLimitedModel) countAcceptedCalls() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.acceptTimes)
}

// startRateLimitedSystem starts three workers that call model under the given limits setting. The first embeds the server.
func startRateLimitedSystem(t *testing.T, model *rateLimitedModel, limits string) (s *system, otherWorkers []*node) {
	t.Helper()
	server := fake.OpenAI(model.handleCall)
	t.Cleanup(server.Close)

	s = startSystem(t, embeddedServer, 16, getSteadyLeaseSetting()+fmt.Sprintf(`
components: {model: {kind: openai, url: %q, model: m, limits: {%s}}}
pipelines: {%s: {use: [model], prompt: "Say {{.input.id}}"}}
`, server.URL, limits, pipelineName))
	return s, []*node{s.startWorker(16), s.startWorker(16)}
}

func TestRateLimit_IsSharedByThreeWorkers(t *testing.T) {
	t.Parallel()
	const tokensPerMinute = 60 * allowedCallsPerSecond * (inputTokensPerCall + outputTokensPerCall)
	retryAfter := http.Header{"Retry-After": {"1"}}
	for _, testCase := range []struct {
		name   string
		limits string
		header http.Header
		// These bounds apply to the full form. Utilization is the share of the model's allowed rate that was used.
		minUtilization   float64
		maxRejectedShare float64
	}{
		{name: "rpm", limits: "rpm: 6000", header: retryAfter, minUtilization: 0.95, maxRejectedShare: 0.01},
		{name: "tpm", limits: fmt.Sprint("tpm: ", tokensPerMinute), header: retryAfter, minUtilization: 0.95, maxRejectedShare: 0.01},
		{name: "no limit", header: retryAfter, minUtilization: 0.8, maxRejectedShare: 0.1},
		{name: "no limit and no Retry-After", minUtilization: 0.8, maxRejectedShare: 0.1},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			// The full form is sequential: on two cores, twelve workers delay each other by more than its bounds allow.
			if !*isFullForm {
				t.Parallel()
			}
			model := &rateLimitedModel{rejectionHeader: testCase.header}
			s, _ := startRateLimitedSystem(t, model, testCase.limits)
			ids := newNames("job", selectByForm(300, 3000))
			s.submitJobs(ids...)
			s.waitUntilDone(ids...)

			model.mu.Lock()
			defer model.mu.Unlock()
			elapsed := model.acceptTimes[len(model.acceptTimes)-1].Sub(model.acceptTimes[0])
			utilization := float64(len(ids)) / allowedCallsPerSecond / elapsed.Seconds()
			rejectedShare := float64(model.rejectedCount) / float64(model.rejectedCount+len(ids))
			t.Logf("%.1f%% of the allowed rate used over %s; %.2f%% of calls got a 429",
				100*utilization, elapsed.Round(time.Millisecond), 100*rejectedShare)

			assert.Equal(t, "accepted calls", len(model.acceptTimes), len(ids))
			maxRejectedShare := selectByForm(0.3, testCase.maxRejectedShare)
			if rejectedShare > maxRejectedShare {
				t.Errorf("share of calls rejected: actual %.3f, expected at most %.3f", rejectedShare, maxRejectedShare)
			}
			if *isFullForm && utilization < testCase.minUtilization {
				t.Errorf("utilization: actual %.3f, expected at least %.3f", utilization, testCase.minUtilization)
			}
		})
	}
}

func TestConcurrencyLimit_IsSharedAndSurvivesWorkerLoss(t *testing.T) {
	t.Parallel()
	model := &rateLimitedModel{rejectionHeader: http.Header{"Retry-After": {"0.1"}}}
	s, otherWorkers := startRateLimitedSystem(t, model, "concurrency: 2")
	ids := newNames("job", selectByForm(200, 2000))
	s.submitJobs(ids...)
	waitForCount(t, "accepted calls", model.countAcceptedCalls, len(ids)/3)

	for _, worker := range otherWorkers {
		worker.killProcess()
	}
	s.waitUntilDone(ids...)

	model.mu.Lock()
	defer model.mu.Unlock()
	assert.Equal(t, "peak of concurrent calls", model.peakInFlight, 2)
}
