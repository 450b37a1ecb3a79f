//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"
)

const (
	// peerWorkerCommand is the first argument that makes this program run as a peer's worker.
	peerWorkerCommand = "peer-worker"
	// readySignal is sent in place of a job number once the worker has started.
	readySignal = -1
	// waitingJobDelay is how long a job of SubmitWaitingJobs waits for its retry.
	waitingJobDelay = time.Hour
)

// These are River's job kinds and asynq's task types. A job of waitingKind always fails with errProviderDown.
const (
	workKind    = "work"
	waitingKind = "waiting"
)

var errProviderDown = errors.New("the provider is down")

// peerWorker is the application code of a peer's worker process.
type peerWorker struct {
	brokerAddress string
	concurrency   int
	// retryWait is the delay before a retry. Zero selects the peer's own backoff.
	retryWait time.Duration
	// finishedJobs receives each job's number once the broker has stored its completion.
	finishedJobs chan int64

	// providerURL is empty for no-op jobs, which return the text of their input.
	providerURL string
	httpClient  *http.Client
}

// runPeerWorker runs a worker of the named system until ctx is done. Neither peer notifies another process of a
// finished job, so the worker writes each finished job's number to standard output, as a varint.
func runPeerWorker(ctx context.Context, systemName, brokerAddress, providerURL, concurrency, retryWait string) (err error) {
	w := &peerWorker{
		brokerAddress: brokerAddress,
		providerURL:   providerURL,
		finishedJobs:  make(chan int64, 4*defaultConcurrency),
	}
	w.concurrency, err = strconv.Atoi(concurrency)
	if err != nil {
		return err
	}
	w.retryWait, err = time.ParseDuration(retryWait)
	if err != nil {
		return err
	}
	w.httpClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: w.concurrency, MaxConnsPerHost: w.concurrency}}

	if systemName == asynqName {
		err = w.startAsynq()
	} else {
		err = w.startRiver(ctx)
	}
	if err != nil {
		return err
	}
	w.finishedJobs <- readySignal
	return w.writeFinishedJobs(ctx)
}

// writeFinishedJobs copies finishedJobs to standard output until ctx is done. It flushes whenever the channel is empty.
func (w *peerWorker) writeFinishedJobs(ctx context.Context) error {
	stdout := bufio.NewWriter(os.Stdout)
	for {
		select {
		case <-ctx.Done():
			return nil
		case jobNumber := <-w.finishedJobs:
			_, err := stdout.Write(binary.AppendVarint(stdout.AvailableBuffer(), jobNumber))
			if err == nil && len(w.finishedJobs) == 0 {
				err = stdout.Flush()
			}
			if err != nil {
				return fmt.Errorf("reporting job %d as finished: %w", jobNumber, err)
			}
		}
	}
}

// runJob returns the output of a job of workKind.
func (w *peerWorker) runJob(ctx context.Context, input []byte) ([]byte, error) {
	if w.providerURL == "" {
		return []byte(deriveOutputJSON(input)), nil
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.providerURL, bytes.NewReader(input))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := w.httpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New(response.Status)
	}
	return body, err
}
