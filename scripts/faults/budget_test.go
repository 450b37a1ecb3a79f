//go:build linux

package faults

import (
	"cmp"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

const (
	// billingPriceSetting is in dollars per million tokens. It matches computeCostUSD.
	billingPriceSetting = "price: {input: 1, output: 10}"
	// billingBarrierSize is the number of calls that must arrive before a billingModel replies to any.
	billingBarrierSize = 200
)

func computeCostUSD(inputTokens, outputTokens int64) float64 {
	return float64(inputTokens+10*outputTokens) / 1e6
}

func isSameUSD(first, second float64) bool { return math.Abs(first-second) < 1e-6 }

// billingModel is a fake model that keeps its own total of what its calls cost.
type billingModel struct {
	t *testing.T
	// barrier is closed when billingBarrierSize calls have arrived.
	barrier chan struct{}
	// maxAnswerTokens is the length of the longest answer, before the request's token limit is applied.
	maxAnswerTokens int64
	// completeAnswerCount counts the answers that the token limit did not truncate.
	completeAnswerCount atomic.Int64

	mu           sync.Mutex
	inFlight     int
	peakInFlight int
	billedUSD    float64
}

func (m *billingModel) handleCall(call fake.Call) fake.Reply {
	tokenLimit := cmp.Or(gjson.Get(call.Body, "max_tokens").Int(), gjson.Get(call.Body, "max_completion_tokens").Int(), math.MaxInt64)
	answerTokens := m.maxAnswerTokens - int64(call.N%3)*m.maxAnswerTokens/4
	usage := job.Usage{InputTokens: int64(len(call.UserText)/4 + 7), OutputTokens: min(answerTokens, tokenLimit)}
	if answerTokens <= tokenLimit {
		m.completeAnswerCount.Add(1)
	}

	m.mu.Lock()
	m.inFlight++
	m.peakInFlight = max(m.peakInFlight, m.inFlight)
	m.billedUSD += computeCostUSD(usage.InputTokens, usage.OutputTokens)
	m.mu.Unlock()

	if call.N == billingBarrierSize {
		close(m.barrier)
	}
	blockUntilClosed(m.t, m.barrier)
	time.Sleep(100 * time.Millisecond) // This simulates the model's latency.

	m.mu.Lock()
	defer m.mu.Unlock()
	m.inFlight--
	return fake.Reply{Text: "ok", Usage: usage, CutOff: answerTokens > tokenLimit}
}

func (m *billingModel) readCounters() (billedUSD float64, inFlight, peakInFlight int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.billedUSD, m.inFlight, m.peakInFlight
}

func TestBudget_HoldsAcrossThreeWorkers(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct {
		name            string
		params          string
		maxAnswerTokens int64
	}{
		{name: "max_tokens", params: "max_tokens: 100", maxAnswerTokens: 100},
		{name: "no token limit", maxAnswerTokens: 8000},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			t.Parallel()
			testBudgetHolds(t, testCase.params, testCase.maxAnswerTokens)
		})
	}
}

func testBudgetHolds(t *testing.T, params string, maxAnswerTokens int64) {
	// The three workers have billingBarrierSize slots in total.
	const concurrency = billingBarrierSize / 3
	model := &billingModel{t: t, barrier: make(chan struct{}), maxAnswerTokens: maxAnswerTokens}
	s, server := startModelSystem(t, billingBarrierSize-2*concurrency, billingPriceSetting+", params: {"+params+"}", model.handleCall)
	s.startWorker(concurrency)
	s.startWorker(concurrency)

	affordableRowCount := selectByForm(400, 10_000)
	budgetUSD := math.Round(float64(affordableRowCount)*computeCostUSD(10, maxAnswerTokens)*100) / 100
	s.startFileSubmit(newNames("row", 3*affordableRowCount), "--budget", strconv.FormatFloat(budgetUSD, 'f', 2, 64))
	assert.NoError(t, server.Await(newTimeoutContext(t), billingBarrierSize))

	maxSpentUSD := 0.0
	batch := s.waitForBatch("paused, with SpentUSD equal to the model's bill", func(batch client.Batch) bool {
		maxSpentUSD = max(maxSpentUSD, batch.SpentUSD)
		billedUSD, inFlight, _ := model.readCounters()
		return batch.State == "paused" && inFlight == 0 && isSameUSD(batch.SpentUSD, billedUSD) &&
			batch.Done == int(model.completeAnswerCount.Load())
	})
	jobCostUSD := 0.0
	assert.NoError(t, s.client.BatchResults(newTimeoutContext(t), batchName, func(_ job.Row, result job.Job) error {
		if result.CostUSD != nil {
			jobCostUSD += *result.CostUSD
		}
		return nil
	}))

	billedUSD, _, peakInFlight := model.readCounters()
	maxSpentUSD = max(maxSpentUSD, billedUSD)
	t.Logf("$%.4f of $%.2f spent (%.1f%%) on %d calls for %d rows, %d at once; the jobs cost $%.4f, and the model billed $%.4f",
		batch.SpentUSD, budgetUSD, 100*batch.SpentUSD/budgetUSD, server.Count(), batch.Done, peakInFlight, jobCostUSD, billedUSD)
	if maxSpentUSD > budgetUSD+1e-9 || batch.SpentUSD < budgetUSD/2 {
		t.Errorf("amount spent: actual $%.4f, expected $%.4f to $%.4f", maxSpentUSD, budgetUSD/2, budgetUSD)
	}
	if !isSameUSD(batch.SpentUSD, jobCostUSD) {
		t.Errorf("SpentUSD: actual $%.6f, expected the sum of the jobs' costs, $%.6f", batch.SpentUSD, jobCostUSD)
	}
	assert.Equal(t, "failed rows", batch.Failed, 0)
	assert.Contains(t, "reason for the pause", batch.Reason, "budget")
	if batch.Pending == 0 {
		t.Errorf("expected pending rows that wait for more budget, actual %+v", batch)
	}
}
