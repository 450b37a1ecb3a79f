//go:build interop && linux

package interop

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

func TestWebhook_PassesStandardWebhooksVerification(t *testing.T) {
	t.Parallel()
	type delivery struct {
		headers map[string]string
		body    string
	}
	deliveries := make(chan delivery)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			t.Error(err)
		}
		received := delivery{headers: map[string]string{}, body: string(body)}
		for name := range request.Header {
			received.headers[name] = request.Header.Get(name)
		}

		select {
		case deliveries <- received:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(receiver.Close)

	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte("thirty-two bytes of a test's key"))
	worker := startWorker(t, fmt.Sprintf(`
components:
  greeter: {kind: template, text: "Hello, {{.input}}"}
pipelines:
  chat: {use: [greeter], webhook: {url: %q, secret: %q}}
`, receiver.URL, secret))
	id := worker.submitJob("chat", `"marée"`)

	select {
	case received := <-deliveries:
		headersJSON, err := jsonx.Marshal(received.headers)
		assert.NoError(t, err)
		assertDoneJob(t, runNode[job.Job](t, received.body, "webhook.mjs", secret, string(headersJSON)), id, `"Hello, marée"`)
	case <-newTimeoutContext(t).Done():
		t.Fatalf("no webhook was delivered within %s", waitTimeout)
	}
}
