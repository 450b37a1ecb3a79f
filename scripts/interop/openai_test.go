//go:build interop && linux

package interop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

// chatReport is what openai.mjs prints.
type chatReport struct {
	RequestCount     int    `json:"requestCount"`
	Status           int    `json:"status"`
	Provider         string `json:"provider"`
	DegradationLevel string `json:"degradationLevel"`
	Role             string `json:"role"`
	Content          string `json:"content"`
	FinishReason     string `json:"finishReason"`
	Error            string `json:"error"`
}

// startFixedProvider starts a provider that replies to every call with status and body, and returns its URL.
func startFixedProvider(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		writer.Header().Set("Content-Type", "application/json")
		writer.WriteHeader(status)
		_, _ = writer.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// startChatWorker starts a worker with two pipelines. Jobs of "chat" succeed through a fallback, and jobs of "failing" all fail.
func startChatWorker(t *testing.T) *workerProcess {
	t.Helper()
	failingURL := startFixedProvider(t, http.StatusServiceUnavailable, `{"error":{"message":"overloaded","type":"server_error"}}`)
	healthyURL := startFixedProvider(t, http.StatusOK, `{"id":"c1","object":"chat.completion","created":1,"model":"small",
		"choices":[{"index":0,"message":{"role":"assistant","content":"At noon.\n\nÀ midi."},"finish_reason":"stop"}],
		"usage":{"prompt_tokens":5,"completion_tokens":7,"total_tokens":12}}`)
	return startWorker(t, fmt.Sprintf(`
components:
  first: {kind: openai, model: large, url: "%s/v1", retry: {attempts: 2, min_wait: 10ms, max_wait: 10ms}}
  second: {kind: openai, model: small, url: "%s/v1", price: {input: 1, output: 2}}
pipelines:
  chat: {use: [first, second]}
  failing: {use: [first], max_wait: 0s}
`, failingURL, healthyURL))
}

func TestOpenAIClient_ReceivesCompletionsAndErrors(t *testing.T) {
	t.Parallel()
	worker := startChatWorker(t)
	const content = "At noon.\n\nÀ midi."
	// A stream's headers are sent before a provider is chosen, so they do not name one, and its errors are events.
	for mode, test := range map[string]struct {
		expectedAnswer        chatReport
		expectedFailureStatus int
	}{
		"plain": {
			expectedAnswer: chatReport{
				RequestCount: 1, Status: http.StatusOK, Provider: "second", DegradationLevel: "minimal",
				Role: "assistant", Content: content, FinishReason: "stop",
			},
			expectedFailureStatus: http.StatusBadGateway,
		},
		"stream": {
			expectedAnswer:        chatReport{RequestCount: 1, Status: http.StatusOK, Role: "assistant", Content: content, FinishReason: "stop"},
			expectedFailureStatus: http.StatusOK,
		},
	} {
		t.Run(mode+" through a fallback", func(t *testing.T) {
			assert.Equal(t, "report", runNode[chatReport](t, "", "openai.mjs", worker.url+"/v1", "chat", mode), test.expectedAnswer)
		})
		t.Run(mode+" does not retry a dead job", func(t *testing.T) {
			// The client retries a 5xx response unless the response tells it not to.
			actual := runNode[chatReport](t, "", "openai.mjs", worker.url+"/v1", "failing", mode)
			assert.Equal(t, "requests", actual.RequestCount, 1)
			assert.Equal(t, "status class", actual.Status/100, test.expectedFailureStatus/100)
			assert.Contains(t, "error", actual.Error, "first")
		})
	}
}
