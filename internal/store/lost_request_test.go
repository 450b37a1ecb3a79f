package store_test

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// unansweredToken replaces the first token of the subject of a dropped request, and has the same length.
const unansweredToken = "$NO"

// droppingConn redirects its first request whose subject begins with subjectPrefix, so that the request gets no reply.
type droppingConn struct {
	net.Conn
	subjectPrefix string
	hasDropped    atomic.Bool
}

func (c *droppingConn) Write(data []byte) (int, error) {
	index := bytes.Index(data, []byte("PUB "+c.subjectPrefix))
	if index >= 0 && c.hasDropped.CompareAndSwap(false, true) {
		data = bytes.Clone(data)
		copy(data[index+len("PUB "):], unansweredToken)
	}
	return c.Conn.Write(data)
}

func (c *droppingConn) InProcessConn() (net.Conn, error) { return c, nil }

func TestSetup_RetriesLostRequestBeforeCallerDeadline(t *testing.T) {
	t.Parallel()
	var subtests sync.WaitGroup // each case only waits, so all run at once, regardless of -parallel
	for _, subjectPrefix := range []string{"$JS.API.STREAM.INFO", "$JS.API.STREAM.CREATE.OBJ_", "$JS.API.STREAM.CREATE.", "$KV."} {
		subtests.Go(func() {
			t.Run(subjectPrefix, func(t *testing.T) {
				pipe, err := testenv.StartStockServer(t)().Opts.InProcessServer.InProcessConn()
				assert.NoError(t, err)
				dropper := &droppingConn{Conn: pipe, subjectPrefix: subjectPrefix}
				conn, err := nats.Connect("", nats.InProcessServer(dropper))
				assert.NoError(t, err)
				t.Cleanup(conn.Close)
				_, err = conn.SubscribeSync(unansweredToken + ".>") // otherwise the server replies "no responders" at once
				assert.NoError(t, err)

				env := testenv.NewOnServer(t, func() *nats.Conn { return conn }, store.DefaultNamespace)
				env.RegisterPipelines(testenv.Pipeline)
				assert.Equal(t, "a request was dropped", dropper.hasDropped.Load(), true)
			})
		})
	}
	subtests.Wait()
}

func TestCommit_VerifiesIDAgainIfDispatchMessageOutlastsVerificationWindow(t *testing.T) {
	t.Parallel()
	const reclaimAfter = 4 * time.Second
	var hasDelayed atomic.Bool
	env := testenv.NewOnServer(t, testenv.StartStockServer(t), store.DefaultNamespace)
	env.Store = openInterceptedStore(t, env, &interceptedConn{onWrite: func(data []byte) {
		if bytes.Contains(data, []byte("PUB holdfast._t.")) && hasDelayed.CompareAndSwap(false, true) {
			time.Sleep(reclaimAfter / 2)
		}
	}})
	_, err := env.Store.UpdateArchiveState(env.Ctx, func(state *store.ArchiveState) bool {
		state.ReclaimAfter = job.Duration(reclaimAfter)
		return true
	})
	assert.NoError(t, err)

	commitNewJob(t, env, "a")
	assert.Equal(t, "a publish was delayed", hasDelayed.Load(), true)
	assert.Equal(t, "records", env.CountRecords(), 1)
}
