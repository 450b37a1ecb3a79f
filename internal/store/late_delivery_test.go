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
)

// interceptedConn passes the data of each read and write to a function, which may block, before the other side receives it.
type interceptedConn struct {
	net.Conn
	onRead, onWrite func(data []byte)
}

func (c *interceptedConn) Read(data []byte) (int, error) {
	byteCount, err := c.Conn.Read(data)
	if c.onRead != nil {
		c.onRead(data[:byteCount])
	}
	return byteCount, err
}

func (c *interceptedConn) Write(data []byte) (int, error) {
	if c.onWrite != nil {
		c.onWrite(data)
	}
	return c.Conn.Write(data)
}

func (c *interceptedConn) InProcessConn() (net.Conn, error) { return c, nil }

// openInterceptedStore returns a second store on the server of env, whose traffic passes through interceptor.
func openInterceptedStore(t *testing.T, env *testenv.Environment, interceptor *interceptedConn) *store.Store {
	t.Helper()
	var err error
	interceptor.Conn, err = env.Conn.Opts.InProcessServer.InProcessConn()
	assert.NoError(t, err)
	conn, err := nats.Connect("", nats.InProcessServer(interceptor))
	assert.NoError(t, err)
	t.Cleanup(conn.Close)

	second, err := store.Open(env.Ctx, conn, store.DefaultNamespace)
	assert.NoError(t, err)
	t.Cleanup(second.Close)
	return second
}

func TestReaderClose_ReturnsMessageThatStalledServerDeliversLate(t *testing.T) {
	t.Parallel()
	const stallDuration = 3 * time.Second // the fetch times out after one second
	env := testenv.NewOnServer(t, testenv.StartStockServer(t), store.DefaultNamespace)
	commitNewJob(t, env, "late")
	var hasStalled atomic.Bool
	stalledStore := openInterceptedStore(t, env, &interceptedConn{onRead: func(data []byte) {
		if bytes.Contains(data, []byte(" $JS.ACK.")) && hasStalled.CompareAndSwap(false, true) {
			time.Sleep(stallDuration)
		}
	}})

	reader, err := stalledStore.NewQueueReader(getDefaultQueue(store.StageNew), time.Hour)
	assert.NoError(t, err)
	fetched, _, err := reader.Fetch(env.Ctx, 1)
	assert.NoError(t, err)
	assert.Equal(t, "fetched messages", len(fetched), 0)
	assert.Equal(t, "late messages", len(reader.Close()), 1)
}

func TestCommit_RecordThatArrivesAfterTombstoneHasOneCurrentEntry(t *testing.T) {
	t.Parallel()
	env := testenv.NewOnServer(t, testenv.StartStockServer(t), store.DefaultNamespace)
	isLoaded := make(chan struct{})
	releaseRecord := sync.OnceFunc(func() { close(isLoaded) })
	defer releaseRecord()
	producer := openInterceptedStore(t, env, &interceptedConn{onWrite: func(data []byte) {
		if bytes.Contains(data, []byte("HPUB holdfast._j.")) {
			<-isLoaded
		}
	}})
	committed := make(chan error, 1)
	go func() {
		committed <- producer.Commit(env.Ctx, store.Change{Record: newRecord("late"), EnqueueStage: store.StageNew})
	}()

	reader := newQueueReader(t, env, store.StageNew)
	_, firstEntries := fetchEntries(t, env, reader, 1)
	loaded, err := env.Store.Load(env.Ctx, testenv.Pipeline, firstEntries)
	assert.NoError(t, err)
	assert.Equal(t, "the first entry has a record", loaded[0] != nil, false)
	releaseRecord()
	assert.NoError(t, <-committed)

	_, secondEntries := fetchEntries(t, env, reader, 1)
	storedToken := env.GetRecord("late").DispatchToken
	assert.Equal(t, "the first entry is current", firstEntries[0].DispatchToken == storedToken, false)
	assert.Equal(t, "the second entry is current", secondEntries[0].DispatchToken == storedToken, true)
}
