//go:build linux

package faults

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

var soakDurationFlag = flag.Duration("soak", 0, "run the soak test's full form for this long, instead of 15 minutes")

const (
	// Each tick submits soakJobsPerSubmit jobs with ids and as many without, which makes 1,000 jobs a second.
	soakTickInterval  = 100 * time.Millisecond
	soakJobsPerSubmit = 50
	// soakOutageCount is a multiple of 3, so that every third of the soak has its outages at the same offsets.
	soakOutageCount = 6
	// The full form takes soakSampleCount samples, and logs the mean of every soakSamplesPerLogLine.
	soakSampleCount       = 180
	soakSamplesPerLogLine = 12
)

// replyDuringSoak fails the first call of 5% of the jobs, and rejects 0.3% of the jobs.
func replyDuringSoak(name string, callNumber int) fake.Reply {
	percentile := hashToPercentile("", name)
	switch {
	case percentile < 5 && callNumber == 1:
		return newUnavailableReply()
	case percentile == 5 && hashToPercentile("reject", name) < 30:
		return fake.Reply{Status: http.StatusBadRequest}
	}
	return fake.Reply{}
}

// formatSoakConfig returns a configuration that keeps results and dead letters for the duration retention.
func formatSoakConfig(api *provider, retention time.Duration) string {
	// This breaker opens during an outage, but not because of the jobs that fail once.
	config := api.formatConfig(fastRetrySetting + "\n    breaker: {failures: 150, window: 1s, cooldown: 1s}")
	// The deadline check of a job that an outage blocked stays scheduled for all of max_wait, so max_wait is short too.
	config = strings.Replace(config, "use: [api]", fmt.Sprint("use: [api], max_wait: ", max(retention, 3*time.Second)), 1)
	return config + fmt.Sprintf("keep_results: %s\nreclaim_after: 4s\ndlq: {keep: %[1]s, redrive: false}\n", retention)
}

func TestSoak_ResourceUsageStaysBounded(t *testing.T) {
	t.Parallel()
	isLong := *isFullForm || *soakDurationFlag > 0
	soakDuration := 3 * time.Second
	retention := time.Second
	outageCount := 1
	if isLong {
		soakDuration = cmp.Or(*soakDurationFlag, 15*time.Minute)
		retention = 20 * time.Second
		outageCount = soakOutageCount
	}
	api := startProvider(t, replyDuringSoak)
	s := startSystem(t, embeddedServer, 64, formatSoakConfig(api, retention))

	// Each period has one outage, which starts after a third of it and lasts for a sixth of it, up to 5 s.
	tickCount := int(soakDuration / soakTickInterval)
	ticksPerPeriod := tickCount / outageCount
	ticksPerOutage := min(ticksPerPeriod/6, int(5*time.Second/soakTickInterval))
	start := time.Now()
	var cancelledCount int
	var load sync.WaitGroup
	defer load.Wait()
	load.Go(func() {
		for tick := 0; tick < tickCount && !t.Failed(); tick++ {
			time.Sleep(time.Until(start.Add(time.Duration(tick) * soakTickInterval)))
			ticksSinceOutageStart := tick%ticksPerPeriod - ticksPerPeriod/3
			api.SetDown(ticksSinceOutageStart >= 0 && ticksSinceOutageStart < ticksPerOutage)
			cancelledCount += s.submitSoakJobs(tick, retention)
		}
	})
	var samples []usageSample
	if isLong {
		samples = s.sampleUsage(start, soakDuration)
	}
	load.Wait()

	loadDuration := time.Since(start)
	jobCount := tickCount * 2 * soakJobsPerSubmit
	t.Logf("%d jobs in %s, %d calls; the worker used %.2f of a core",
		jobCount, measureElapsed(start), api.Count(), s.readMetric("process_cpu_seconds_total")/loadDuration.Seconds())
	if isLong && !t.Failed() {
		assertDurationAtMost(t, "time to submit the load", loadDuration, soakDuration+soakDuration/20)
		assert.DeepEqual(t, "growing gauges", findGrowingGauges(samples, soakDuration), nil)
	}

	s.waitUntilIdle()
	assert.NoError(t, proc.Poll(newTimeoutContext(t), 10*pollInterval, s.checkStreamsEmpty))
	assert.Equal(t, "jobs in the history", len(s.readHistoryRows(newTimeoutContext(t))), 0)
	assert.Equal(t, "jobs in the usage totals", s.countJobsInUsage(newTimeoutContext(t)), jobCount)
	assert.Equal(t, "result messages written", s.countStreamWrites(newTimeoutContext(t), resultsStream), jobCount)
	deadLetterCount := s.countStreamWrites(newTimeoutContext(t), deadLettersStream)
	if deadLetterCount == 0 || cancelledCount == 0 {
		t.Errorf("actual %d dead letters and %d cancelled jobs, expected at least 1 of each", deadLetterCount, cancelledCount)
	}
	t.Logf("%d dead letters, %d cancelled; all had expired after %s: %s",
		deadLetterCount, cancelledCount, measureElapsed(start), s.measureUsage())
}

// sampleUsage takes soakSampleCount evenly spaced samples. It returns early if the test fails.
func (s *system) sampleUsage(start time.Time, soakDuration time.Duration) (samples []usageSample) {
	s.t.Helper()
	for i := 1; i <= soakSampleCount && !s.t.Failed(); i++ {
		time.Sleep(time.Until(start.Add(time.Duration(i) * soakDuration / soakSampleCount)))
		samples = append(samples, s.measureUsage())
		if i%soakSamplesPerLogLine == 0 {
			s.t.Logf("%s: %s", time.Since(start).Round(time.Second), computeMean(samples[i-soakSamplesPerLogLine:]))
		}
	}
	return samples
}

// submitSoakJobs submits the jobs of one tick, and cancels some of them.
// It bypasses the submission log, because the records expire before the checker could read them.
func (s *system) submitSoakJobs(tick int, retention time.Duration) (cancelledCount int) {
	const lastIndex = soakJobsPerSubmit - 1
	for _, method := range []string{clientMethod, autoIDBulkMethod} {
		names := newNames(fmt.Sprint(method, "-", tick), soakJobsPerSubmit)
		requests := newRequests(names)
		if tick%20 == 0 {
			// The input is alternately large, and too large for a record.
			paddingBytes := []int{30 << 10, 100 << 10}[tick/20%2]
			requests[0].Input = fmt.Appendf(nil, `{"id":%q,"padding":%q}`, names[0], strings.Repeat("x", paddingBytes))
		}
		if tick%10 == 5 {
			// The delay keeps the job unfinished until the cancel below.
			requests[lastIndex].Delay = job.Duration(time.Second)
		}

		submitTime := time.Now()
		results := s.client.SubmitAll(s.t.Context(), requests)
		for _, result := range results {
			if result.Err != nil {
				s.t.Errorf("a submit failed: %v", result.Err)
				return cancelledCount
			}
		}

		if tick%5 == 0 {
			_, err := s.client.Cancel(s.t.Context(), results[lastIndex].Job.ID)
			hasExpired := errors.Is(err, client.ErrNotFound) && time.Since(submitTime) > retention
			if err == nil {
				cancelledCount++
			} else if !errors.Is(err, client.ErrTerminal) && !hasExpired {
				s.t.Errorf("a cancel failed: %v", err)
			}
		}
	}
	return cancelledCount
}

// checkStreamsEmpty returns nil if no record, dispatch message, dead letter or result message is stored.
func (s *system) checkStreamsEmpty() error {
	ctx := s.t.Context()
	for _, name := range []string{resultsStream, deadLettersStream, submitStream, jobsStream} {
		stream, err := s.js.Stream(ctx, name)
		if err != nil {
			return err
		}

		message, err := stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(">"))
		if err == nil {
			return fmt.Errorf("stream %s still holds %s %v", name, message.Subject, message.Header)
		}
		if !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}
