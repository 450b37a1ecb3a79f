//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"os"
	"strconv"
	"sync"
	"syscall"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// peer is the part that riverSystem and asynqSystem share: a broker process, and worker processes that run runPeerWorker.
type peer struct {
	environment
	broker  *proc.Process
	workers []*proc.Process

	mu               sync.Mutex
	readyWorkerCount int
	finishedJobCount int
	onFinished       func(jobNumber int)
}

// startWorkers returns once every worker has reported that it is ready.
func (p *peer) startWorkers(ctx context.Context, systemName, brokerAddress string) error {
	if p.submitOnly {
		return nil
	}
	providerURL := ""
	if p.calls != nil {
		providerURL = p.provider.url + jobPath
	}

	for range p.workerCount {
		err := p.addWorker(peerWorkerCommand, systemName, brokerAddress, providerURL, strconv.Itoa(p.concurrency), p.retryWait.String())
		if err != nil {
			return err
		}
	}
	return waitUntil(ctx, p, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		return checkCount("ready workers", p.readyWorkerCount, p.workerCount)
	})
}

// addWorker starts another copy of this program with args, and reads the job numbers on its standard output.
func (p *peer) addWorker(args ...string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	pipeReader, pipeWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pipeWriter.Close()
	go p.readFinishedJobs(pipeReader)

	cmd := proc.Command(executable, args...)
	cmd.Stdout = pipeWriter
	worker, err := proc.Start(cmd, p.getWorkerLogPath(len(p.workers)))
	if err != nil {
		return err
	}
	p.workers = append(p.workers, worker)
	return nil
}

// readFinishedJobs reads job numbers from a worker's standard output until the worker exits.
func (p *peer) readFinishedJobs(workerOutput io.ReadCloser) {
	defer workerOutput.Close()
	reader := bufio.NewReader(workerOutput)
	for {
		jobNumber, err := binary.ReadVarint(reader)
		if err != nil {
			return
		}

		p.mu.Lock()
		if jobNumber == readySignal {
			p.readyWorkerCount++
		} else {
			p.finishedJobCount++
			if p.onFinished != nil {
				p.onFinished(int(jobNumber))
			}
		}
		p.mu.Unlock()
	}
}

// stopProcesses kills the workers, and stops the broker with brokerSignal.
func (p *peer) stopProcesses(brokerSignal syscall.Signal) {
	for _, worker := range p.workers {
		worker.Stop(syscall.SIGKILL)
	}
	if p.broker != nil {
		p.broker.Stop(brokerSignal)
	}
}

func (p *peer) Processes() []*proc.Process { return append([]*proc.Process{p.broker}, p.workers...) }

func (p *peer) CountFinished(context.Context) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.finishedJobCount, nil
}

func (p *peer) WaitUntilFinished(ctx context.Context, jobCount int) error {
	return waitForFinishedCount(ctx, p, p.CountFinished, jobCount)
}

func (p *peer) Subscribe(onFinished func(jobNumber int)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onFinished = onFinished
	return nil
}
