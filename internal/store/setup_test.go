package store_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestOpen_FailsBeforeSetup(t *testing.T) {
	t.Parallel()
	_, err := store.Open(t.Context(), testenv.StartEmbeddedServer(t)(), "")
	assert.ErrorIs(t, "Open", err, store.ErrNotSetUp)
}

func TestSetup_RejectsOtherFormatWithoutChangingStreams(t *testing.T) {
	t.Parallel()
	for expectedText, metadata := range map[string]map[string]string{
		"format 3":             {"holdfast.format": "3"},
		"not made by Holdfast": nil,
	} {
		conn := testenv.StartEmbeddedServer(t)()
		jetStream, err := jetstream.New(conn)
		assert.NoError(t, err)
		_, err = jetStream.CreateStream(t.Context(), jetstream.StreamConfig{Name: "HOLDFAST_JOBS", Metadata: metadata})
		assert.NoError(t, err)
		listStreamConfigs := func() (configs []jetstream.StreamConfig) {
			for info := range jetStream.ListStreams(t.Context()).Info() {
				configs = append(configs, info.Config)
			}
			return configs
		}
		configsBefore := listStreamConfigs()
		assert.Equal(t, "streams", len(configsBefore), 1)

		_, err = store.Setup(t.Context(), conn, "", 0)
		assert.Contains(t, "error of Setup", fmt.Sprint(err), expectedText)
		_, err = store.Open(t.Context(), conn, "")
		assert.Contains(t, "error of Open", fmt.Sprint(err), expectedText)
		assert.DeepEqual(t, "streams", listStreamConfigs(), configsBefore)
	}
}

// versionOnlyServer implements just enough of the NATS protocol to report its version.
type versionOnlyServer struct{ version string }

func (s versionOnlyServer) InProcessConn() (net.Conn, error) {
	clientEnd, serverEnd := net.Pipe()
	go func() {
		fmt.Fprintf(serverEnd, "INFO {\"version\":%q,\"max_payload\":1048576,\"headers\":true,\"proto\":1}\r\n", s.version)
		lines := bufio.NewScanner(serverEnd)
		for lines.Scan() {
			if lines.Text() == "PING" {
				fmt.Fprint(serverEnd, "PONG\r\n")
			}
		}
	}()
	return clientEnd, nil
}

func TestSetup_RejectsOldServerVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.20.0", "2.9.25", "2.13.9-beta"} {
		conn, err := nats.Connect("", nats.InProcessServer(versionOnlyServer{version: version}))
		assert.NoError(t, err)
		_, err = store.Setup(t.Context(), conn, "", 0)
		assert.Contains(t, "error", fmt.Sprint(err), version, "2.14 or later")
		conn.Close()
	}
}

func TestSetup_RejectsInvalidNamespaceAndReplicas(t *testing.T) {
	t.Parallel()
	conn := testenv.StartEmbeddedServer(t)()
	for _, namespace := range []string{"Prod", "a.b", "*", "a b", strings.Repeat("a", 33)} {
		_, err := store.Setup(t.Context(), conn, namespace, 0)
		assert.Contains(t, "error", fmt.Sprint(err), namespace, "lower-case")
	}

	_, err := store.Setup(t.Context(), conn, "", 3)
	assert.Contains(t, "error", fmt.Sprint(err), "3 replicas need a NATS cluster")
}
