package embedded

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/listen"
)

func startServer(t *testing.T, opts Options) *Server {
	t.Helper()
	server, err := Start(opts)
	assert.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return server
}

// openTestStream connects in process, and creates a stream for the subject "s" if it does not exist.
func openTestStream(t *testing.T, server *Server) (jetstream.JetStream, jetstream.Stream) {
	t.Helper()
	conn, err := server.Connect()
	assert.NoError(t, err)
	// On a busy machine, storing 16 MiB can take longer than the default timeout of 5 s.
	jetStream, err := jetstream.New(conn, jetstream.WithDefaultTimeout(time.Minute))
	assert.NoError(t, err)
	stream, err := jetStream.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}})
	assert.NoError(t, err)
	return jetStream, stream
}

func TestServer_LargeMessageSurvivesRestart(t *testing.T) {
	t.Parallel()
	opts := Options{Dir: t.TempDir(), Listen: "off"}
	server := startServer(t, opts)
	assert.Equal(t, "SyncAlways", server.natsServer.Load().JetStreamConfig().SyncAlways, true)
	assert.Equal(t, "URL", server.URL(), "")

	jetStream, _ := openTestStream(t, server)
	data := bytes.Repeat([]byte("x"), 16<<20+1024)
	_, err := jetStream.Publish(t.Context(), "s", data)
	assert.NoError(t, err)
	assert.NoError(t, server.Close())
	assert.Equal(t, "the in-process connection is closed", jetStream.Conn().IsClosed(), true)

	server = startServer(t, opts)
	_, stream := openTestStream(t, server)
	message, err := stream.GetMsg(t.Context(), 1)
	assert.NoError(t, err)
	assert.Equal(t, "message size", len(message.Data), len(data))
	assert.Equal(t, "the message is intact", bytes.Equal(message.Data, data), true)
	assert.Equal(t, "Unclean", server.Unclean(), false)
}

func TestStart_MakesDirectoryPrivateAndLocksIt(t *testing.T) {
	t.Parallel()
	for _, directory := range []string{t.TempDir(), filepath.Join(t.TempDir(), "new", "data")} {
		startServer(t, Options{Dir: directory, Listen: "off"})
		info, err := os.Stat(directory)
		assert.NoError(t, err)
		assert.Equal(t, "permissions", info.Mode().Perm(), 0o700)

		_, err = Start(Options{Dir: directory, Listen: "off"})
		assert.ErrorIs(t, "second Start", err, ErrLocked)
		assert.Contains(t, "error of the second Start", fmt.Sprint(err), "--nats")
	}
}

func TestUnclean_SurvivesFailedStart(t *testing.T) {
	t.Parallel()
	running := startServer(t, Options{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	// A copy of a running server's directory is what a crash leaves.
	crashedDirectory := t.TempDir()
	assert.NoError(t, os.CopyFS(crashedDirectory, os.DirFS(running.directory.path)))

	_, err := Start(Options{Dir: crashedDirectory, Listen: strings.TrimPrefix(running.URL(), "nats://")})
	assert.ErrorIs(t, "Start on a port that is in use", err, listen.ErrAddressInUse)

	recovered := startServer(t, Options{Dir: crashedDirectory, Listen: "off"})
	assert.Equal(t, "Unclean on the copied directory", recovered.Unclean(), true)
	assert.Equal(t, "Unclean on the new directory", running.Unclean(), false)
}

func TestStart_RequiresTokenForNonLoopbackAddress(t *testing.T) {
	t.Parallel()
	_, err := Start(Options{Dir: t.TempDir(), Listen: "0.0.0.0:0"})
	assert.ErrorIs(t, "Start", err, listen.ErrAddress)
	assert.Contains(t, "error", fmt.Sprint(err), "HOLDFAST_TOKEN")
}

func TestServer_RequiresTokenAndNeverLogsIt(t *testing.T) {
	t.Parallel()
	var logs bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&logs, nil))
	server := startServer(t, Options{Dir: t.TempDir(), Listen: "127.0.0.1:0", Token: "s3cret", Logger: logger})
	assert.Equal(t, "log of a successful start", logs.String(), "")

	openTestStream(t, server)
	conn, err := nats.Connect(server.URL(), nats.Token("s3cret"))
	assert.NoError(t, err)
	conn.Close()
	_, err = nats.Connect(server.URL(), nats.Token("s3cret-typo"))
	assert.ErrorIs(t, "connection with a wrong token", err, nats.ErrAuthorization)

	assert.NoError(t, server.Close())
	assert.Contains(t, "log", logs.String(), "authentication error")
	assert.Equal(t, fmt.Sprintf("log %q contains the token", &logs), strings.Contains(logs.String(), "s3cret"), false)
}
