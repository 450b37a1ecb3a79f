//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const (
	workPipeline    = "work"
	waitingPipeline = "waiting"

	// minReclaimDelay is the smallest valid value of the configuration key reclaim_after.
	minReclaimDelay = 4 * time.Second

	// closedBreakerSetting is for a provider that fails every job by design, which a default breaker treats as an outage.
	closedBreakerSetting = "breaker: {failures: 1000000000}"
)

func getExtraPipelineName(index int) string { return "extra" + strconv.Itoa(index) }

// holdfastSystem runs the worker binary with its defaults, apart from the concurrency and the settings in formatConfig.
// The first worker embeds the NATS server, unless usesCluster is set.
type holdfastSystem struct {
	environment
	servers []*proc.Process
	workers []*proc.Process
	// serverAddresses are the client addresses of the NATS servers.
	serverAddresses []string

	nc            *nats.Conn
	client        *client.Client
	resultsStream jetstream.Stream
	// extraJobCount counts the jobs of runExtraJob, which CountFinished excludes.
	extraJobCount int
	// batchOutputs is indexed by job number. It is nil unless the jobs are the rows of a file. See loadBatchOutputs.
	batchOutputs []string

	// httpURL is the base URL of the latest worker's HTTP API.
	httpURL string
	// cgroup, if not nil, limits the memory of the workers that start from now on.
	cgroup *memoryCgroup
	// profiledPhaseCount numbers the CPU profiles of a trial.
	profiledPhaseCount int
}

// formatConfig defines only the pipelines that the workload uses, because a worker reserves slots for idle pipelines.
func (h *holdfastSystem) formatConfig() []byte {
	component := "noop"
	if h.calls != nil {
		component = "call"
	}
	var callSettings string
	switch {
	case h.retryWait > 0:
		callSettings = fmt.Sprintf(", retry: {min_wait: %[1]s, max_wait: %[1]s}, %s", h.retryWait, closedBreakerSetting)
	case h.provider.hasOutage:
		// With the default span of 15 s, this is the default cooldown of 30 s. A shorter span gets a shorter cooldown.
		callSettings = fmt.Sprintf(", breaker: {cooldown: %s}", 2*h.span)
	}

	config := fmt.Appendf(nil, `components:
  noop: {kind: template, text: "{{.input.text}}"}
  call: {kind: http, url: %q%s}
  down: {kind: http, url: %q, retry: {attempts: 2, min_wait: 1h, max_wait: 1h}, %s}
  model: {kind: openai, url: %q, model: m, api_key: sk-0123456789abcdef, price: {input: 1, output: 2}}
pipelines:
  %s: %s
`, h.provider.url+jobPath, callSettings, h.provider.url+downPath, closedBreakerSetting, h.provider.url,
		workPipeline, cmp.Or(h.pipelineYAML, "{use: ["+component+"]}"))
	if h.hasWaitingJobs {
		config = fmt.Appendf(config, "  %s: {use: [down]}\n", waitingPipeline)
	}
	for i := range h.extraPipelineCount {
		config = fmt.Appendf(config, "  %s: {use: [noop]}\n", getExtraPipelineName(i))
	}
	if h.waitsForReclaim {
		// With the default span of 15 s, this is the default of 2 minutes.
		config = fmt.Appendf(config, "reclaim_after: %s\n", max(8*h.span, minReclaimDelay))
	}
	return config
}

func (h *holdfastSystem) getConfigPath() string { return filepath.Join(h.directory, "holdfast.yaml") }

func (h *holdfastSystem) getNATSURL() string {
	return "nats://" + strings.Join(h.serverAddresses, ",nats://")
}

func (h *holdfastSystem) Start(ctx context.Context) (err error) {
	if err := os.WriteFile(h.getConfigPath(), h.formatConfig(), 0o600); err != nil {
		return err
	}
	if h.usesCluster {
		err = h.startCluster(ctx)
	} else {
		h.serverAddresses, err = findFreeAddresses(1)
	}
	if err != nil {
		return err
	}

	for range h.workerCount {
		if err := h.addWorker(ctx); err != nil {
			return err
		}
	}
	if err := h.connectClient(ctx); err != nil {
		return err
	}
	if h.usesCluster {
		return h.waitUntilReplicated(ctx)
	}
	return nil
}

// addWorker starts a worker, and returns once it is ready.
func (h *holdfastSystem) addWorker(ctx context.Context) error {
	httpAddress, err := proc.FindFreeAddress()
	if err != nil {
		return err
	}
	args := []string{"--nats", h.getNATSURL()}
	if len(h.Processes()) == 0 {
		args = []string{"--data", filepath.Join(h.directory, "data"), "--listen", h.serverAddresses[0]}
	}
	args = append(args, "--config", h.getConfigPath(), "--http", httpAddress, "--concurrency", strconv.Itoa(h.concurrency))

	cmd := h.cgroup.newCommand(filepath.Join(h.binaryDirectory, "worker"), args...)
	cmd.Env = append(cmd.Env, profilePathVariable+"="+h.getTemporaryProfilePath(len(h.workers)))
	worker, err := proc.Start(cmd, h.getWorkerLogPath(len(h.workers)))
	if err != nil {
		return err
	}
	h.workers = append(h.workers, worker)
	h.httpURL = "http://" + httpAddress
	return waitUntil(ctx, h, func() error { return proc.CheckURL(ctx, h.httpURL+"/readyz") })
}

func (h *holdfastSystem) connectClient(ctx context.Context) (err error) {
	h.nc, err = nats.Connect(h.getNATSURL())
	if err != nil {
		return err
	}
	h.client, err = client.New(ctx, h.nc, client.Options{})
	if err != nil {
		return err
	}
	js, err := jetstream.New(h.nc)
	if err != nil {
		return err
	}
	h.resultsStream, err = js.Stream(ctx, "HOLDFAST_RESULTS")
	return err
}

// Close sends SIGKILL to every process. It leaves the data, so addWorker can restart the system.
func (h *holdfastSystem) Close() {
	if h.client != nil {
		h.client.Close()
	}
	h.nc.Close()
	for _, process := range h.Processes() {
		process.Stop(syscall.SIGKILL)
	}
	h.cgroup.removeCgroup()

	h.cgroup = nil
	h.client = nil
	h.nc = nil
	h.servers = nil
	h.workers = nil
}

func (h *holdfastSystem) Processes() []*proc.Process { return slices.Concat(h.workers, h.servers) }

func formatJobID(pipeline string, jobNumber int) string {
	return pipeline + "-" + strconv.Itoa(jobNumber)
}

func (h *holdfastSystem) newRequest(pipeline string, jobNumber int) job.Request {
	return job.Request{ID: formatJobID(pipeline, jobNumber), Pipeline: pipeline, Input: h.shape.newInput(jobNumber).encodeJSON()}
}

func (h *holdfastSystem) Pause(ctx context.Context) error    { return h.client.Pause(ctx, workPipeline) }
func (h *holdfastSystem) Resume(ctx context.Context) error   { return h.client.Resume(ctx, workPipeline) }
func (*holdfastSystem) RunMaintenance(context.Context) error { return nil }

func (h *holdfastSystem) Submit(ctx context.Context, jobNumber int) error {
	_, err := h.client.Submit(ctx, h.newRequest(workPipeline, jobNumber))
	return err
}

func (h *holdfastSystem) SubmitAll(ctx context.Context, jobCount int) error {
	return h.submitRequests(ctx, jobCount, func(jobNumber int) job.Request { return h.newRequest(workPipeline, jobNumber) })
}

func (h *holdfastSystem) SubmitWaitingJobs(ctx context.Context, jobCount int) error {
	return h.submitRequests(ctx, jobCount, func(jobNumber int) job.Request { return h.newRequest(waitingPipeline, jobNumber) })
}

func (h *holdfastSystem) submitRequests(ctx context.Context, jobCount int, newRequest func(jobNumber int) job.Request) error {
	return submitInChunks(jobCount, newRequest, func(requests []job.Request) error { return h.submitChunk(ctx, requests) })
}

func (h *holdfastSystem) submitChunk(ctx context.Context, requests []job.Request) error {
	for _, result := range h.client.SubmitAll(ctx, requests) {
		if result.Err != nil {
			return result.Err
		}
	}
	return nil
}

// runExtraJob runs one job on the first extra pipeline, and checks its output.
func (h *holdfastSystem) runExtraJob(ctx context.Context) error {
	accepted, err := h.client.Submit(ctx, h.newRequest(getExtraPipelineName(0), h.extraJobCount))
	if err == nil {
		err = h.shape.newInput(h.extraJobCount).checkOutput(extractOutput(h.client.Wait(ctx, accepted.ID)))
	}
	if err != nil {
		return fmt.Errorf("running a job on pipeline %s: %w", getExtraPipelineName(0), err)
	}
	h.extraJobCount++
	return nil
}

func (h *holdfastSystem) CountBacklog(ctx context.Context) (counts backlog, err error) {
	pipelines, err := h.client.Pipelines(ctx)
	for _, pipeline := range pipelines {
		counts.queued += pipeline.Pending
		counts.waiting += pipeline.Waiting
	}
	return counts, err
}

// CountFinished reads the last sequence of the results stream, which a purge of old results does not change.
func (h *holdfastSystem) CountFinished(ctx context.Context) (int, error) {
	info, err := h.resultsStream.Info(ctx)
	if err != nil {
		return 0, err
	}
	return int(info.State.LastSeq) - h.extraJobCount, nil
}

// WaitUntilFinished returns when the jobs have their results, and the history has caught up with those.
func (h *holdfastSystem) WaitUntilFinished(ctx context.Context, jobCount int) error {
	if err := waitForFinishedCount(ctx, h, h.CountFinished, jobCount); err != nil {
		return err
	}

	countArchived := func(ctx context.Context) (int, error) {
		status, err := h.client.History(ctx)
		return jobCount - status.Backlog, err
	}
	return waitForFinishedCount(ctx, h, countArchived, jobCount)
}

func (h *holdfastSystem) Subscribe(onFinished func(jobNumber int)) error {
	_, err := h.nc.Subscribe("holdfast.results."+workPipeline+".>", func(message *nats.Msg) {
		// The subject ends with the result of formatJobID.
		jobNumber, err := strconv.Atoi(message.Subject[strings.LastIndexByte(message.Subject, '-')+1:])
		if err == nil {
			onFinished(jobNumber)
		}
	})
	if err != nil {
		return err
	}
	return h.nc.Flush()
}

func (h *holdfastSystem) ReadOutput(ctx context.Context, jobNumber int) (string, error) {
	if h.batchOutputs != nil {
		return h.batchOutputs[jobNumber], nil
	}
	return extractOutput(h.client.Get(ctx, formatJobID(workPipeline, jobNumber)))
}

// extractOutput returns the output of finished. It returns err if that is not nil, and an error if the job is not done.
func extractOutput(finished job.Job, err error) (string, error) {
	if err == nil && finished.State != job.Done {
		err = fmt.Errorf("state: actual %s, expected %s", finished.State, job.Done)
	}
	return string(finished.Output), err
}
