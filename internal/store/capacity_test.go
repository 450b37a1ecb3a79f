package store_test

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestDiscoverStorageLimit_FindsLimitOfCluster(t *testing.T) {
	t.Parallel()
	for _, serverCount := range []int{3, 5} {
		t.Run(fmt.Sprint(serverCount, " servers"), func(t *testing.T) {
			env := testenv.NewOnServer(t, startCluster(t, serverCount, 40<<20), store.DefaultNamespace)

			var hasSucceeded atomic.Bool
			assert.WaitUntilEqual(t, "one of three concurrent searches has succeeded", func() bool {
				runConcurrently(t, 3, func(int) error {
					err := env.Store.DiscoverStorageLimit(env.Ctx)
					if err == nil {
						hasSucceeded.Store(true)
					}
					if store.IsTransient(err) {
						return nil
					}
					return err
				})
				return hasSucceeded.Load()
			}, true)

			// A quarter of the 40 MiB is headroom.
			assert.ErrorIs(t, "reserving 31 MiB", env.Store.ReserveCapacity(31<<20), store.ErrFull)
			assert.NoError(t, env.Store.ReserveCapacity(28<<20))
		})
	}
}

func TestDiscoverStorageLimit_SecondSearchReturnsTransientError(t *testing.T) {
	t.Parallel()
	env := testenv.NewOnServer(t, testenv.StartStockServer(t), store.DefaultNamespace)
	assert.NoError(t, env.Store.DiscoverStorageLimit(env.Ctx))

	err := openSecondStore(t, env).DiscoverStorageLimit(env.Ctx)
	assert.Equal(t, fmt.Sprintf("error %v is transient", err), store.IsTransient(err), true)
}

// startCluster starts serverCount servers on loopback, each with a storage limit of limitBytes. Connections lead to the first.
func startCluster(t *testing.T, serverCount int, limitBytes int64) testenv.Server {
	t.Helper()
	var portReservations []net.Listener
	var routeURLs []string
	for range serverCount {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		assert.NoError(t, err)
		portReservations = append(portReservations, listener)
		routeURLs = append(routeURLs, "nats://"+listener.Addr().String())
	}

	var nodes []*server.Server
	for i, reservation := range portReservations {
		node, err := server.NewServer(&server.Options{
			ServerName:        fmt.Sprint("n", i),
			Host:              "127.0.0.1",
			Port:              server.RANDOM_PORT,
			NoSigs:            true,
			JetStream:         true,
			JetStreamMaxStore: limitBytes,
			StoreDir:          t.TempDir(),
			Cluster:           server.ClusterOpts{Name: "c", Host: "127.0.0.1", Port: reservation.Addr().(*net.TCPAddr).Port},
			Routes:            server.RoutesFromStr(strings.Join(routeURLs, ",")),
		})
		assert.NoError(t, err)
		assert.NoError(t, reservation.Close())
		node.Start()
		t.Cleanup(func() {
			node.Shutdown()
			node.WaitForShutdown()
		})
		nodes = append(nodes, node)
	}
	assert.WaitUntilEqual(t, "peers that the metadata leader reports", func() (peerCount int) {
		for _, node := range nodes {
			peerCount += len(node.JetStreamClusterPeers())
		}
		return peerCount
	}, serverCount)

	return func() *nats.Conn {
		conn, err := nats.Connect(nodes[0].ClientURL())
		assert.NoError(t, err)
		t.Cleanup(conn.Close)
		return conn
	}
}
