package consumer_test

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestFetch_FullWorkerRequeuesMessageThatArrivesAfterItsFetch(t *testing.T) {
	t.Parallel()
	env := testenv.New(t)
	var fetchRequest atomic.Pointer[nats.Msg]
	_, err := env.Conn.Subscribe("$JS.API.CONSUMER.MSG.NEXT.>", func(request *nats.Msg) {
		if strings.Contains(request.Subject, "_normal_fresh_") {
			fetchRequest.CompareAndSwap(nil, request)
		}
	})
	assert.NoError(t, err)
	assert.NoError(t, env.Conn.Flush())

	slowComponent, releaseCalls := testenv.NewBlockingFake()
	env.StartWorker(newLongLeaseConfig(slowComponent), holdfast.WithConcurrency(1))
	env.Submit("running")
	assert.WaitUntilEqual(t, "calls", slowComponent.CallCount, 1)
	assert.WaitUntilEqual(t, "fetch request seen", func() bool { return fetchRequest.Load() != nil }, true)

	// Repeating a finished request makes the server deliver to the worker's inbox, as a reply after the fetch's timeout does.
	request := fetchRequest.Load()
	deliveries, err := env.Conn.SubscribeSync(request.Reply)
	assert.NoError(t, err)
	assert.NoError(t, env.Conn.PublishRequest(request.Subject, request.Reply, []byte(`{"batch":1}`)))
	lateIDs := testenv.NewIDs("late", 5)
	for _, id := range lateIDs { // One message each, because a long poll of the worker may receive the first.
		env.Submit(id)
	}
	delivery, err := deliveries.NextMsg(assert.WaitTimeout)
	assert.NoError(t, err)
	assert.Contains(t, "late delivery", string(delivery.Data), "late")

	otherComponent := testenv.NewFake(nil)
	env.StartWorker(newLongLeaseConfig(otherComponent))
	assert.WaitUntilEqual(t, "calls of the other worker", otherComponent.CallCount, len(lateIDs))
	releaseCalls()
	assertSideEffects(t, env, otherComponent, sideEffects{calls: 5, results: 6})
}
