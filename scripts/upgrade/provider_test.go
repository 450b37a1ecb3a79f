//go:build linux

package upgrade

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// input is the input of every job. The word before the first '-' of Text is its kind, which selects the provider's reply.
type input struct {
	Text string `json:"text"`
}

func (i input) getKind() string {
	kind, _, _ := strings.Cut(i.Text, "-")
	return kind
}

// provider returns each request's body, and receives the webhooks.
type provider struct {
	*httptest.Server
	// hasRecovered ends the failures of the kind "retried", and the blocking of the kind "half".
	hasRecovered atomic.Bool

	mu               sync.Mutex
	callCountsByKind map[string]int
	// webhookIDsByJob holds the set of the distinct deliveries for each job.
	webhookIDsByJob map[string]map[string]bool
}

func startProvider(t *testing.T) *provider {
	p := &provider{callCountsByKind: map[string]int{}, webhookIDsByJob: map[string]map[string]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("/call", p.handleCall)
	mux.HandleFunc("/webhook", p.handleWebhook)
	p.Server = httptest.NewServer(mux)
	t.Cleanup(p.Close)
	return p
}

func (p *provider) handleCall(w http.ResponseWriter, r *http.Request) {
	var request input
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	kind := request.getKind()
	p.mu.Lock()
	p.callCountsByKind[kind]++
	callCount := p.callCountsByKind[kind]
	p.mu.Unlock()

	switch {
	case kind == "dead":
		w.WriteHeader(http.StatusBadRequest)
	case kind == "retried" && !p.hasRecovered.Load():
		w.WriteHeader(http.StatusInternalServerError)
	case kind == "half" && callCount > halfRunRowCount/2 && !p.hasRecovered.Load():
		<-r.Context().Done()
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body) // the worker may have been killed
	}
}

func (p *provider) handleWebhook(w http.ResponseWriter, r *http.Request) {
	var result struct {
		ID string `json:"id"`
	}
	if err := json.NewDecoder(r.Body).Decode(&result); err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.webhookIDsByJob[result.ID] == nil {
		p.webhookIDsByJob[result.ID] = map[string]bool{}
	}
	p.webhookIDsByJob[result.ID][r.Header.Get("Webhook-Id")] = true
}

func (p *provider) countCalls(kind string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.callCountsByKind[kind]
}

func (p *provider) countWebhooks(jobID string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.webhookIDsByJob[jobID])
}

// formatConfig returns a configuration that both releases accept.
func (p *provider) formatConfig() string {
	return fmt.Sprintf(`components:
  api:
    kind: http
    url: %[1]s/call
    timeout: 10m
    retry: {attempts: 100, min_wait: 2s, max_wait: 4s}
    breaker: {failures: 1000000}
  constant: {kind: template, text: answer}
pipelines:
  work:
    use: [api]
    webhook: {url: "%[1]s/webhook", secret: whsec_MDEyMzQ1Njc4OTAxMjM0NTY3ODkwMTIzNDU2Nzg5MDE=}
  rows: {use: [api]}
  bulk: {use: [constant]}
lease: 5s
dlq: {redrive: false}
`, p.URL)
}
