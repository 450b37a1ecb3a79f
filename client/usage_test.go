package client_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// The costs of one call in a testenv.ModelEnvironment.
const gptCallUSD, claudeCallUSD = 0.015, 0.021

func newUsageTotal(group string, jobCount, callCount int64, costUSD, retryCostUSD float64) client.UsageTotal {
	return client.UsageTotal{
		Group: group, Jobs: jobCount, InputTokens: 2000 * callCount, OutputTokens: 1000 * callCount, CostUSD: costUSD, RetryCostUSD: retryCostUSD,
	}
}

func assertUsage(t *testing.T, env *testenv.Environment, query client.UsageQuery, expected ...client.UsageTotal) {
	t.Helper()
	actual, err := env.Client.Usage(env.Ctx, query)
	assert.NoError(t, err)
	assert.DeepEqual(t, fmt.Sprintf("usage for %+v", query), actual, expected, cmpopts.EquateApprox(0, 1e-9), cmpopts.EquateEmpty())
}

func TestUsage_CountsEachCallAndEachJobOnce(t *testing.T) {
	t.Parallel()
	for name, startServer := range map[string]func(testing.TB) testenv.Server{
		"history":    testenv.StartEmbeddedServer,
		"no history": testenv.StartStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refusal := fake.Reply{Refusal: "No.", Usage: job.Usage{InputTokens: 2000, OutputTokens: 1000}}
			env := testenv.NewOnServer(t, startServer(t), store.DefaultNamespace).AddModels(refusal)
			cfg := testenv.WithFastReclaim(env.Config)
			cfg.DLQ.NoRedrive = true
			if name == "history" {
				cfg.KeepResults = 5 * time.Second
			}
			worker := env.StartWorker(cfg)
			fallback := env.RunJob(job.Request{Pipeline: "chat", User: "ann", Input: jsonx.String("?")})
			assert.Equal(t, "provider after a refusal", fallback.ProviderUsed, "claude")
			env.RunJob(job.Request{Pipeline: "chat", User: "ann", Input: jsonx.String("?")})

			// No answer meets the schema, so the job has three results: dead, dead again and resolved.
			env.RunJob(job.Request{Pipeline: "typed", ID: "dead", Input: jsonx.String("?")})
			_, err := env.Client.Replay(env.Ctx, dlq.Filter{}, dlq.ReplayOptions{})
			assert.NoError(t, err)
			env.WaitForJobs(job.Dead, "dead")
			_, err = env.Client.Resolve(env.Ctx, "dead", []byte(`{"city":"Paris"}`))
			assert.NoError(t, err)

			failedCount := int64(env.GPT.Count() - 2)
			failedUSD := float64(failedCount) * gptCallUSD
			assertTotals := func() {
				const chatUSD = 2*gptCallUSD + claudeCallUSD
				assertUsage(t, env.Environment, client.UsageQuery{By: client.ByUser},
					newUsageTotal("", 1, failedCount, failedUSD, failedUSD), newUsageTotal("ann", 2, 3, chatUSD, gptCallUSD))
				assertUsage(t, env.Environment, client.UsageQuery{By: client.ByPipeline},
					newUsageTotal("chat", 2, 3, chatUSD, gptCallUSD), newUsageTotal("typed", 1, failedCount, failedUSD, failedUSD))
				assertUsage(t, env.Environment, client.UsageQuery{By: client.ByProvider},
					newUsageTotal("", 1, 0, 0, 0),
					newUsageTotal("claude", 1, 1, claudeCallUSD, 0),
					newUsageTotal("gpt", 1, 2+failedCount, 2*gptCallUSD+failedUSD, gptCallUSD+failedUSD))
			}
			assertTotals()

			worker.Stop()
			env.StartWorker(cfg)
			if name == "history" {
				env.WaitUntilReclaimed(0)
				_, err = env.Client.Get(env.Ctx, fallback.ID)
				assert.ErrorIs(t, "Get after keep_results", err, client.ErrNotFound)
			}
			assertTotals()
		})
	}
}

func TestUsage_GroupsByKeyAndDayWithinWholeMinutes(t *testing.T) {
	t.Parallel()
	for name, startServer := range map[string]func(testing.TB) testenv.Server{
		"history":    testenv.StartEmbeddedServer,
		"no history": testenv.StartStockServer,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewOnServer(t, startServer(t), store.DefaultNamespace)
			midnight := time.Date(2026, time.March, 2, 0, 0, 0, 0, time.UTC)
			for keyName, offset := range map[string]time.Duration{"a": -time.Microsecond, "b": 0, "c": time.Minute} {
				rec := &store.StoredRecord{Record: record.New(testenv.NewRequest(keyName), midnight.Add(-time.Hour))}
				rec.KeyName = keyName
				assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))
				rec.MarkTerminal(job.Done, midnight.Add(offset))
				assert.NoError(t, env.Store.Commit(env.Ctx, store.Change{Record: rec}))
			}
			env.StartWorker(testenv.NewConfig(testenv.NewFake(nil))).Stop() // a drain archives the remaining results

			a, b, c := client.UsageTotal{Group: "a", Jobs: 1}, client.UsageTotal{Group: "b", Jobs: 1}, client.UsageTotal{Group: "c", Jobs: 1}
			assertUsage(t, env, client.UsageQuery{By: client.ByKey}, a, b, c)
			assertUsage(t, env, client.UsageQuery{By: client.ByKey, Until: midnight}, a)
			assertUsage(t, env, client.UsageQuery{By: client.ByKey, Since: midnight.Add(time.Second), Until: midnight.Add(2 * time.Second)}, b)
			assertUsage(t, env, client.UsageQuery{By: client.ByKey, Since: time.Now().Add(time.Hour)})
			assertUsage(t, env, client.UsageQuery{By: client.ByDay},
				client.UsageTotal{Group: "2026-03-01", Jobs: 1}, client.UsageTotal{Group: "2026-03-02", Jobs: 2})

			_, err := env.Client.Usage(env.Ctx, client.UsageQuery{By: "model"})
			assertErrorContains(t, err, job.ErrInvalid, `got "model"`)
			_, err = env.Client.Usage(env.Ctx, client.UsageQuery{By: client.ByDay, Since: time.Now(), Until: midnight})
			assertErrorContains(t, err, job.ErrInvalid, "since must")
		})
	}
}
