package budget_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

var budgetSeedCount = flag.Uint64("budget-seeds", 4, "number of seeds for the budget's property test")

var meteredPrice = config.Price{Input: 15, Output: 60}

// meteredModel is a provider that obeys token limits and computes its own bill.
type meteredModel struct {
	// getAnswerTokens returns the length of the complete answer to a row.
	getAnswerTokens func(rowIndex int) int64
	// maxTokenLimit, unless zero, is the highest token limit that the model accepts.
	maxTokenLimit int64

	mu      sync.Mutex
	billUSD float64
}

func (m *meteredModel) answerCall(call fake.Call) fake.Reply {
	rowIndex, _ := strconv.Atoi(strings.TrimPrefix(call.UserText, "row"))
	tokenLimit := cmp.Or(gjson.Get(call.Body, "max_tokens").Int(), gjson.Get(call.Body, "max_completion_tokens").Int())
	if m.maxTokenLimit > 0 && tokenLimit > m.maxTokenLimit {
		return fake.Reply{Status: 400, Text: fmt.Sprintf("max_tokens is too large: %d", tokenLimit)}
	}
	usage := job.Usage{InputTokens: 10, OutputTokens: m.getAnswerTokens(rowIndex)}
	reply := fake.Reply{Text: "answer to " + call.UserText, Usage: usage}
	if tokenLimit > 0 && reply.Usage.OutputTokens > tokenLimit {
		reply.Usage.OutputTokens = tokenLimit
		reply.CutOff = true
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.billUSD += meteredPrice.ComputeCost(reply.Usage)
	return reply
}

func (m *meteredModel) getBillUSD() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return job.AddUSD(0, m.billUSD) // AddUSD rounds as the reported spend is rounded.
}

// newMeteredEnvironment returns an environment whose only pipeline, "metered", calls the named model at meteredPrice.
func newMeteredEnvironment(t *testing.T, modelName string, respond fake.Responder) *testenv.ModelEnvironment {
	t.Helper()
	env := testenv.NewModelEnvironment(t)
	env.GetProviders()[modelName].Respond(respond)
	env.SetPrice(modelName, meteredPrice)
	env.Config.Pipelines = map[string]holdfast.Pipeline{"metered": holdfast.Chain(modelName)}
	env.Config.Lease = testenv.Lease
	return env
}

// newHTTPEnvironment returns an environment whose pipeline "metered" calls a priced HTTP endpoint that answers with body.
func newHTTPEnvironment(t *testing.T, body string) (env *testenv.ModelEnvironment, endpoint *fake.Server) {
	t.Helper()
	env = testenv.NewModelEnvironment(t)
	endpoint = fake.HTTP(fake.Script(fake.Reply{Body: body}))
	t.Cleanup(endpoint.Close)
	env.Config.Components["endpoint"] = holdfast.Component{Handler: handlers.HTTP{URL: endpoint.URL}}
	env.SetPrice("endpoint", config.Price{Input: 4, Output: 4})
	env.Config.Pipelines["metered"] = holdfast.Chain("endpoint")
	return env, endpoint
}

func submitMeteredRows(t *testing.T, env *testenv.ModelEnvironment, rowCount int, budgetUSD float64) {
	t.Helper()
	spec := client.BatchSpec{Name: testenv.BatchName, Pipeline: "metered", BudgetUSD: budgetUSD}
	_, err := env.SubmitRows(spec, testenv.NewIDs("row", rowCount)...)
	assert.NoError(t, err)
}

func pickOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func TestBudget_PausesBatchUntilRaised(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	env.GPT.Respond(fake.Script(fake.Reply{Text: "ok", Usage: job.Usage{InputTokens: 10, OutputTokens: 1000}}))
	env.Config.Pipelines["metered"] = holdfast.Chain("gpt")
	env.StartWorkers(2, env.Config)
	_, err := env.SubmitRows(client.BatchSpec{Name: testenv.BatchName, Pipeline: "models", BudgetUSD: 1}, testenv.NewIDs("row", 50)...)
	assert.ErrorIs(t, "budget on a model without a price", err, job.ErrInvalid)

	submitMeteredRows(t, env, 50, 0.2)
	assert.Equal(t, "spend at the pause", env.WaitForBatch("paused").SpentUSD, 0.190475)
	assert.Equal(t, "calls at the pause", env.GPT.Count(), 19)

	_, err = env.Client.ResumeBatch(env.Ctx, testenv.BatchName, 1)
	assert.NoError(t, err)
	assert.Equal(t, "rows done", env.WaitForBatch("done").Done, 50)
	assert.Equal(t, "calls", env.GPT.Count(), 50)
}

func TestBudget_HoldsForLongAnswersWithoutTokenLimit(t *testing.T) {
	t.Parallel()
	const budgetUSD = 5.0
	for _, modelName := range []string{"gpt", "claude"} {
		t.Run(modelName, func(t *testing.T) {
			t.Parallel()
			model := &meteredModel{getAnswerTokens: func(int) int64 { return 16_000 }}
			env := newMeteredEnvironment(t, modelName, model.answerCall)
			env.StartWorker(env.Config)
			submitMeteredRows(t, env, 100, budgetUSD)

			batch := env.WaitForBatch("paused")
			assert.Equal(t, "reported spend", batch.SpentUSD, model.getBillUSD())
			if model.getBillUSD() > budgetUSD {
				t.Errorf("bill: actual $%g, expected at most $%g", model.getBillUSD(), budgetUSD)
			}
			// Five complete answers would cost $4.80, so finding the token limit costs at most as much as two.
			assert.WaitUntilEqual(t, "at least 3 rows are done", func() bool { return env.WaitForBatch("paused").Done >= 3 }, true)
		})
	}
}

func TestBudget_RaisesAndLowersTokenLimitUntilAnswersAreComplete(t *testing.T) {
	t.Parallel()
	model := &meteredModel{maxTokenLimit: 16_384, getAnswerTokens: func(rowIndex int) int64 { return int64(100 + 800*rowIndex) }}
	env := newMeteredEnvironment(t, "gpt", model.answerCall)
	env.StartWorker(env.Config, holdfast.WithConcurrency(2))
	submitMeteredRows(t, env, 20, 1000)

	assert.Equal(t, "rows done", env.WaitForBatch("done").Done, 20)
	assert.NoError(t, env.Client.BatchResults(env.Ctx, testenv.BatchName, func(row job.Row, result job.Job) error {
		assert.Equal(t, "output", string(result.Output), `"answer to `+string(row.Input[1:]))
		assert.Equal(t, "level", result.Level, job.Full)
		return nil
	}))
}

func TestBudget_FindsTokenLimitBelowUnstatedMaximum(t *testing.T) {
	t.Parallel()
	model := &meteredModel{maxTokenLimit: 8000, getAnswerTokens: func(int) int64 { return 7000 }}
	env := newMeteredEnvironment(t, "gpt", model.answerCall)
	env.StartWorker(env.Config)
	submitMeteredRows(t, env, 10, 100)

	assert.Equal(t, "rows done", env.WaitForBatch("done").Done, 10)
}

func TestBudget_ReservesForEveryAnswerOfFractionalN(t *testing.T) {
	t.Parallel()
	env := newMeteredEnvironment(t, "gpt", fake.Script(fake.Reply{Text: "unexpected"}))
	env.Config.Pipelines["metered"].Steps[0].With = []byte(`{"n": 8.0, "max_tokens": 1000}`)
	env.StartWorker(env.Config)
	submitMeteredRows(t, env, 1, 0.4) // Eight answers may cost $0.48.

	env.WaitForBatch("paused")
	assert.Equal(t, "calls", env.GPT.Count(), 0)
}

func TestBudget_CoversSyntheticProbes(t *testing.T) {
	t.Parallel()
	const callUSD, budgetUSD = 0.25, 1.0
	var billedCount atomic.Int64
	env := newMeteredEnvironment(t, "gpt", func(call fake.Call) fake.Reply {
		if strings.HasPrefix(call.UserText, "row") {
			return fake.Reply{Status: 500}
		}
		billedCount.Add(1)
		return fake.Reply{Text: "OK"}
	})
	env.UpdateComponent("gpt", func(component *holdfast.Component) {
		component.Price = &config.Price{Call: callUSD}
		component.Breaker = breakers.Settings{Cooldown: 30 * time.Millisecond}
	})
	env.StartWorker(env.Config)
	submitMeteredRows(t, env, 200, budgetUSD)

	assert.Equal(t, "spend", env.WaitForBatch("paused").SpentUSD, budgetUSD)
	assert.Equal(t, "bill", callUSD*float64(billedCount.Load()), budgetUSD)
}

func TestBudget_KeepsFullConcurrencyFarFromTheLimit(t *testing.T) {
	t.Parallel()
	const concurrency, answeredCount = 64, 10
	model := &meteredModel{getAnswerTokens: func(int) int64 { return 10 }}
	env := newMeteredEnvironment(t, "gpt", func(call fake.Call) fake.Reply {
		reply := model.answerCall(call)
		reply.Hang = call.N > answeredCount
		return reply
	})
	env.StartWorker(env.Config, holdfast.WithConcurrency(concurrency))
	submitMeteredRows(t, env, 200, 5) // All rows together cost $0.15.

	assert.WaitUntilEqual(t, "calls begun", env.GPT.Count, answeredCount+concurrency)
}

// generateAnswerLengths returns a token count for each of rowCount rows. From a random row on, the counts are 100 times larger.
func generateAnswerLengths(random *rand.Rand, rowCount int) []int64 {
	answerTokens := make([]int64, rowCount)
	typicalTokens := int64(20 + random.IntN(300))
	growthIndex := 20 + random.IntN(150)
	for i := range answerTokens {
		answerTokens[i] = typicalTokens/2 + random.Int64N(typicalTokens)
		if i >= growthIndex {
			answerTokens[i] *= 100
		}
	}
	return answerTokens
}

func TestBudget_BillStaysWithinBudgetForRandomAnswersWorkersAndKills(t *testing.T) {
	t.Parallel()
	const rowCount = 400
	for seed := range *budgetSeedCount {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			answerTokens := generateAnswerLengths(random, rowCount)
			model := &meteredModel{getAnswerTokens: func(rowIndex int) int64 { return answerTokens[rowIndex] }}
			env := newMeteredEnvironment(t, pickOne(random, "gpt", "claude"), func(call fake.Call) fake.Reply {
				reply := model.answerCall(call)
				reply.Delay = time.Duration(call.N%20) * time.Millisecond
				return reply
			})
			var workers []*testenv.Worker
			for range 1 + random.IntN(3) {
				workers = append(workers, env.StartWorker(env.Config, holdfast.WithConcurrency(pickOne(random, 4, 16, 64))))
			}
			budgetUSD := pickOne(random, 3.0, 8.0, 20.0)
			submitMeteredRows(t, env, rowCount, budgetUSD)

			for i := range random.IntN(len(workers) + 1) {
				killAtUSD := budgetUSD * 0.1 * float64(i+1) * random.Float64()
				assert.WaitUntilEqual(t, "the kill is due", func() bool { return model.getBillUSD() > killAtUSD }, true)
				workers[i].Disconnect()
				env.StartWorker(env.Config)
			}

			batch := env.WaitForBatch("paused")
			billUSD := model.getBillUSD()
			if billUSD > budgetUSD || billUSD > batch.SpentUSD+1e-6 {
				t.Errorf("bill: actual $%g, expected at most the budget $%g and the reported spend $%g",
					billUSD, budgetUSD, batch.SpentUSD)
			}
			assert.Equal(t, "some rows are done", batch.Done > 0, true)
		})
	}
}

func TestBudget_CountsUsageOfHTTPReply(t *testing.T) {
	t.Parallel()
	env, _ := newHTTPEnvironment(t, `{"text": "hi", "usage": {"prompt_tokens": 1000, "completion_tokens": 4000}}`)
	env.StartWorker(env.Config)

	result := env.RunPrompt("metered")
	assert.DeepEqual(t, "cost_usd", result.CostUSD, new(0.02))
	assert.Equal(t, "cost_incomplete", result.CostIncomplete, false)
	submitMeteredRows(t, env, 10, 100)
	assert.WaitUntilEqual(t, "spend", func() float64 { return env.WaitForBatch("done").SpentUSD }, 0.2)
}

func TestBudget_CountsBoundForHTTPReplyWithoutUsage(t *testing.T) {
	t.Parallel()
	env, endpoint := newHTTPEnvironment(t, `{"text": "hi"}`)
	env.Config.Pipelines["metered"].Steps[0].With = []byte(`{"prompt": "{{.input}}", "max_tokens": 5000}`)
	env.StartWorker(env.Config)

	assert.Equal(t, "cost_incomplete", env.RunPrompt("metered").CostIncomplete, true)
	submitMeteredRows(t, env, 10, 0.1)
	env.WaitForBatch("paused")
	assert.Equal(t, "calls of the batch, each bounded by just over $0.02", endpoint.Count()-1, 4)
}
