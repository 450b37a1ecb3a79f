//go:build linux

package faults

import (
	"fmt"

	"github.com/holdfast/holdfast/internal/testenv"
)

const (
	// pipelineName is the pipeline that every test's configuration defines.
	pipelineName = "work"

	// maxAttempts is the default attempt limit of an http component, and also that of fastRetrySetting.
	maxAttempts = 3
)

// These are component settings, for provider.formatConfig.
const (
	// fastRetrySetting has one backoff that elapses inside the worker, and one that uses a scheduled message.
	fastRetrySetting = "retry: {attempts: 3, min_wait: 150ms, max_wait: 1s}"

	// closedBreakerSetting keeps the breaker closed. After a restart, many failing jobs can be redelivered together,
	// and an open breaker would then stop the load.
	closedBreakerSetting = "\n    breaker: {failures: 1000000}"

	// blockedCallSettings are for a component whose calls the test blocks.
	blockedCallSettings = "timeout: 10m\n    " + fastRetrySetting + closedBreakerSetting
)

// These are top-level settings, to append to a configuration.
const (
	// noRedriveSetting disables redrives, which would run dead letters again in a test that takes over a minute.
	noRedriveSetting = "dlq: {redrive: false}\n"

	// longLeaseSetting exceeds getWaitTimeout, so a test fails if any job has to wait for its lease to expire.
	longLeaseSetting = "lease: 10m\n"
)

// getShortLeaseSetting returns a lease that lets the jobs of a killed worker restart quickly. The full form uses the default.
func getShortLeaseSetting() string { return selectByForm("lease: 1s\n", "") }

// getSteadyLeaseSetting returns a lease that does not expire when a busy machine stalls, for tests that count
// the calls of several workers. The full form uses the default.
func getSteadyLeaseSetting() string {
	return selectByForm(fmt.Sprintf("lease: %s\n", testenv.SteadyLease), "")
}

// getReclaimSettings returns settings under which records are reclaimed, and results deleted, while a test injects faults.
// A system that uses them needs a reclaimMonitor, so that the checker reads each result before it is deleted.
func getReclaimSettings() string {
	return fmt.Sprintf("reclaim_after: %s\nstream_results: 0\n", selectByForm("4s", "8s"))
}

// formatConfig returns a configuration whose pipeline calls p. It adds componentSettings, such as "timeout: 1s", to the component.
func (p *provider) formatConfig(componentSettings string) string {
	return fmt.Sprintf(`components:
  api:
    kind: http
    url: %s
    %s
pipelines:
  %s: {use: [api]}
`, p.URL, componentSettings, pipelineName)
}

// formatLoadConfig returns a configuration for tests under continuous load: the breaker stays closed and redrives are off.
func (p *provider) formatLoadConfig(leaseSetting string) string {
	return p.formatConfig(selectByForm(fastRetrySetting, "")+closedBreakerSetting) + leaseSetting + noRedriveSetting
}
