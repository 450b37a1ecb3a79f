//go:build linux

package faults

import (
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

// These are the indexes of gauges and of a usageSample.
const (
	memoryGauge = iota
	diskGauge
	messageGauge
	goroutineGauge
	objectGauge
)

// gauges lists the resources that the soak test measures. From the middle third of a soak to the last third,
// the mean of each may rise by 10% plus its tolerance.
var gauges = [...]struct {
	name      string
	tolerance float64
	// warmUp is how long the gauge rises by design. The gauge is not checked if a third of the soak is shorter.
	warmUp time.Duration
}{
	memoryGauge:    {name: "MB resident", tolerance: 5},
	diskGauge:      {name: "MB on disk", tolerance: 4},
	messageGauge:   {name: "messages", tolerance: 100},
	goroutineGauge: {name: "goroutines", tolerance: 20},
	// A large body stays in the object store for two to three minutes, so diskGauge and messageGauge exclude that store.
	objectGauge: {name: "MB of objects", tolerance: 4, warmUp: 4 * time.Minute},
}

// usageSample holds one value for each of gauges.
type usageSample [len(gauges)]float64

func (s usageSample) String() string {
	var parts []string
	for i, gauge := range gauges {
		parts = append(parts, fmt.Sprintf("%.0f %s", s[i], gauge.name))
	}
	return strings.Join(parts, ", ")
}

func computeMean(samples []usageSample) (mean usageSample) {
	for _, sample := range samples {
		for i := range mean {
			mean[i] += sample[i] / float64(len(samples))
		}
	}
	return mean
}

// findGrowingGauges describes each gauge that rose by more than it may. The samples are evenly spaced over soakDuration.
func findGrowingGauges(samples []usageSample, soakDuration time.Duration) (descriptions []string) {
	third := len(samples) / 3
	middleMean := computeMean(samples[third : 2*third])
	lastMean := computeMean(samples[2*third:])
	for i, gauge := range gauges {
		if soakDuration/3 >= gauge.warmUp && lastMean[i] > 1.1*middleMean[i]+gauge.tolerance {
			descriptions = append(descriptions,
				fmt.Sprintf("%.0f %s in the middle third rose to %.0f in the last", middleMean[i], gauge.name, lastMean[i]))
		}
	}
	return descriptions
}

// measureUsage samples the first worker, which must embed the server.
func (s *system) measureUsage() (sample usageSample) {
	s.t.Helper()
	sample[memoryGauge] = float64(s.worker.readResidentMB())
	sample[goroutineGauge] = s.readMetric("go_goroutines")

	assert.NoError(s.t, filepath.Walk(filepath.Join(s.directory, "data"), func(path string, file fs.FileInfo, err error) error {
		switch {
		case err != nil: // The server deleted the file during the walk.
		case strings.Contains(path, bodiesStream):
			sample[objectGauge] += float64(file.Size()) / (1 << 20)
		default:
			sample[diskGauge] += float64(file.Size()) / (1 << 20)
		}
		return nil
	}))

	streams := s.js.ListStreams(newTimeoutContext(s.t))
	for info := range streams.Info() {
		if info.Config.Name != bodiesStream {
			sample[messageGauge] += float64(info.State.Msgs)
		}
	}
	assert.NoError(s.t, streams.Err())
	return sample
}

// readMetric returns a Prometheus metric of the first worker. The metric must have no labels.
func (s *system) readMetric(name string) (value float64) {
	s.t.Helper()
	_, metrics, err := s.worker.sendRequest(s.t.Context(), http.MethodGet, "/metrics", nil)
	assert.NoError(s.t, err)

	_, valueText, _ := strings.Cut(string(metrics), "\n"+name+" ")
	if _, err := fmt.Sscan(valueText, &value); err != nil {
		s.t.Fatalf("reading the metric %s: %v", name, err)
	}
	return value
}

func TestFindGrowingGauges_DistinguishesGrowthFromPlateau(t *testing.T) {
	for gaugeIndex, gauge := range gauges {
		plateau := make([]usageSample, 30)
		growth := make([]usageSample, 30)
		for i := range plateau {
			plateau[i][gaugeIndex] = 100 * float64(min(i, 10))
			growth[i][gaugeIndex] = 100 * float64(i)
		}

		assert.DeepEqual(t, "growing gauges of a plateau", findGrowingGauges(plateau, 2*time.Hour), nil)
		assert.Contains(t, "growing gauges", strings.Join(findGrowingGauges(growth, 2*time.Hour), "\n"), gauge.name)
	}
}
