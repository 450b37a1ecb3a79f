//go:build linux

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// configHeaderFormat defines two components. The timed jobs use echo, which calls the provider. The jobs of populateStore
// fall back to canned, a template that is faster and that rejects an input that has no member "n".
const configHeaderFormat = `
components:
  echo: {kind: http, url: %q}
  canned: {kind: template, text: "{{.input.n}}"}
pipelines:
`

// These are the keys for newInput. The component canned accepts an input with the first, and rejects one with the second.
const (
	acceptedKey = "n"
	rejectedKey = "dead"
)

const pollInterval = 5 * time.Millisecond

// system is one worker process with its embedded server, and a provider that returns its input.
// The worker has its default settings, apart from the concurrency.
type system struct {
	scenario
	binaryDirectory string
	directory       string

	provider *httptest.Server
	// isRejecting makes the provider reply to every call with status 400.
	isRejecting atomic.Bool
	worker      *proc.Process
	natsURL     string
	apiURL      string

	nc            *nats.Conn
	js            jetstream.JetStream
	resultsStream jetstream.Stream
	client        *client.Client

	// deadLetterCount and delayedJobCount are parts of storedJobCount.
	deadLetterCount int
	delayedJobCount int
	// requestCount counts the calls of newRequest.
	requestCount int
}

func getPipelineName(index int) string { return "p" + strconv.Itoa(index) }

func (s *system) serveEcho(writer http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	if err != nil || s.isRejecting.Load() {
		http.Error(writer, "rejected", http.StatusBadRequest)
		return
	}
	writer.Header().Set("Content-Type", "application/json")
	writer.Header().Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = writer.Write(body) // A truncated reply fails the check of the job's output.
}

// startProcesses starts the provider and the worker, and connects to the worker's server.
func (s *system) startProcesses(ctx context.Context) error {
	s.provider = httptest.NewServer(http.HandlerFunc(s.serveEcho))
	configPath, err := s.writeConfig()
	if err != nil {
		return err
	}
	if err := s.startWorker(ctx, configPath); err != nil {
		return err
	}
	return s.connectClient(ctx)
}

func (s *system) writeConfig() (path string, err error) {
	config := fmt.Appendf(nil, configHeaderFormat, s.provider.URL)
	for i := range s.pipelineCount {
		config = fmt.Appendf(config, "  %s: {use: [echo, canned]}\n", getPipelineName(i))
	}
	if err := os.MkdirAll(s.directory, 0o700); err != nil {
		return "", err
	}
	path = filepath.Join(s.directory, "holdfast.yaml")
	return path, os.WriteFile(path, config, 0o600)
}

func (s *system) startWorker(ctx context.Context, configPath string) error {
	natsAddress, err := proc.FindFreeAddress()
	if err != nil {
		return err
	}
	httpAddress, err := proc.FindFreeAddress()
	if err != nil {
		return err
	}
	s.natsURL = "nats://" + natsAddress
	s.apiURL = "http://" + httpAddress

	cmd := proc.Command(filepath.Join(s.binaryDirectory, "worker"), "--config", configPath,
		"--data", filepath.Join(s.directory, "data"), "--listen", natsAddress, "--http", httpAddress, "--concurrency", "2000")
	s.worker, err = proc.Start(cmd, filepath.Join(s.directory, "worker.log"))
	if err != nil {
		return err
	}
	return s.worker.PollWhileRunning(ctx, pollInterval, func() error { return proc.CheckURL(ctx, s.apiURL+"/readyz") })
}

func (s *system) connectClient(ctx context.Context) (err error) {
	s.nc, err = nats.Connect(s.natsURL)
	if err != nil {
		return err
	}
	s.client, err = client.New(ctx, s.nc, client.Options{})
	if err != nil {
		return err
	}
	s.js, err = jetstream.New(s.nc)
	if err != nil {
		return err
	}
	s.resultsStream, err = s.js.Stream(ctx, "HOLDFAST_RESULTS")
	return err
}

func (s *system) close() {
	if s.client != nil {
		s.client.Close()
	}
	s.nc.Close()
	if s.worker != nil {
		s.worker.Stop(syscall.SIGTERM)
	}
	s.provider.Close()
}

// newInput returns a JSON object of exactly byteCount bytes, in which key has the value number.
// Its other member is prose with some escape sequences.
func newInput(key string, number, byteCount int) []byte {
	const sentence = `Say \"why\" in a few words, and name the café.\n`
	prefix := fmt.Sprintf(`{%q:%d,"text":"`, key, number)
	textBytes := byteCount - len(prefix) - len(`"}`)
	return []byte(prefix + strings.Repeat(sentence, textBytes/len(sentence)) + strings.Repeat("x", textBytes%len(sentence)) + `"}`)
}

// newRequest returns a request with a new id and an input of the scenario's size.
func (s *system) newRequest() job.Request {
	s.requestCount++
	return job.Request{Pipeline: getPipelineName(0), ID: rand.Text(), Input: newInput(acceptedKey, s.requestCount, s.jobBytes)}
}

func (s *system) submitRequests(ctx context.Context, requests ...job.Request) error {
	for _, result := range s.client.SubmitAll(ctx, requests) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}
