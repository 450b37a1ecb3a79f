package main

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestSubmit_EveryInterfaceReportsFullDisk(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	natsServer := startExternalServer(t, &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true, JetStream: true, JetStreamMaxStore: 2 << 20, StoreDir: t.TempDir(),
	})
	apiURL := sh.startCommand("worker", "--nats", natsServer.ClientURL(), "--http", anyLoopbackPort).
		waitForStderr(`http://127\.0\.0\.1:\d+`)
	sh = sh.withEnv("NATS_URL=" + natsServer.ClientURL())

	large := `"` + strings.Repeat("x", 3<<20) + `"`
	for path, test := range map[string]struct{ body, typeField string }{
		"/jobs": {typeField: "error.type", body: `{"pipeline": "chat", "input": ` + large + `}`},
		"/v1/chat/completions": {
			typeField: "error.code", body: `{"model": "chat", "messages": [{"role": "user", "content": ` + large + `}]}`,
		},
	} {
		response, err := http.Post(apiURL+path, "application/json", strings.NewReader(test.body))
		assert.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		assert.NoError(t, err)
		assert.NoError(t, response.Body.Close())
		assert.Equal(t, "status of "+path, response.StatusCode, http.StatusInsufficientStorage)
		assert.Equal(t, "error type of "+path, gjson.GetBytes(body, test.typeField).Str, "disk_full")
	}
	sh.withStdin(large).runCommand(1, "submit", "job", "chat", "--input", "@-", "--json").
		assertFields("error.type", "disk_full").waitForStderr("the disk is nearly full")
	sh.runCommand(0, "submit", "job", "chat", "small", "--wait").assertStdout("small\n")

	var rows strings.Builder
	for i := range 900 {
		fmt.Fprintln(&rows, "row", i)
	}
	sh.writeFile("rows.txt", rows.String())
	sh.runCommand(1, "submit", "file", "chat", "rows.txt").
		waitForStderr(`(?s)the disk is nearly full.*has \d+ of the 900 rows: run the same command again`)
	sh.runCommand(0, "submit", "batch", "list", "--json").assertFields("batches.0.state", "storing")
}
