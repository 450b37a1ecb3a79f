package integration_test

import (
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/holdfast/holdfast/dlq"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestWebhook_IsSignedRetriedAndDeadLettered(t *testing.T) {
	t.Parallel()
	const secret = "whsec_MDEyMzQ1Njc4OWFiY2RlZg=="
	env := testenv.New(t)
	receiver := fake.HTTP(fake.Script(fake.Reply{Status: 400}, fake.Reply{Status: 204, Times: 2}, fake.Reply{Status: 500}))
	t.Cleanup(receiver.Close)
	cfg := testenv.NewConfig(testenv.NewFake(nil))
	pipeline := cfg.Pipelines[testenv.Pipeline]
	pipeline.Webhook = new(testenv.NewQuickComponent(handlers.Webhook{URL: receiver.URL, Secret: secret}))
	cfg.Pipelines[testenv.Pipeline] = pipeline
	env.StartWorker(cfg)

	env.Submit("retried")
	assert.NoError(t, receiver.Await(env.Ctx, 2))
	verifier, err := standardwebhooks.NewWebhook(secret)
	assert.NoError(t, err)
	calls := receiver.Calls()
	assert.NoError(t, verifier.Verify([]byte(calls[1].Body), calls[1].Header))
	assert.Equal(t, "id of the retry", calls[1].Header.Get("Webhook-Id"), calls[0].Header.Get("Webhook-Id"))

	delayed := testenv.NewRequest("delayed")
	delayed.Delay = job.Duration(time.Hour)
	env.SubmitAll(delayed)
	_, err = env.Client.Cancel(env.Ctx, "delayed")
	assert.NoError(t, err)
	assert.NoError(t, receiver.Await(env.Ctx, 3))
	assert.Contains(t, "delivery of a cancelled job", receiver.Calls()[2].Body, `"state":"cancelled"`)

	env.Submit("undeliverable")
	assert.WaitUntilEqual(t, "dead letters", env.CountDeadLetters, 1)
	page, err := env.Client.DeadLetters(env.Ctx, dlq.Filter{Pipeline: "p:webhook"}, 0)
	assert.NoError(t, err)
	if len(page.DeadLetters) != 1 {
		t.Fatalf("dead letters of the webhook: actual %+v, expected one", page.DeadLetters)
	}
	assert.Contains(t, "input of the dead letter", string(page.DeadLetters[0].Input), `"id":"undeliverable"`)
	assert.Equal(t, "results", env.CountResults(), 3)
}
