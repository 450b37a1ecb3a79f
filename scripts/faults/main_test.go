//go:build linux

package faults

import (
	"cmp"
	"context"
	"flag"
	"io/fs"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/scripts/internal/proc"
)

const pollInterval = 20 * time.Millisecond

var (
	isFullForm = flag.Bool("full", false, "run the full sizes, with the default timings")
	roundCount = flag.Int("rounds", 0, "how often the kill, cluster and partition tests under load inject each fault (0: the form's default)")
	randomSeed = flag.Uint64("seed", 1, "the seed of every random choice")

	binaryDirectory   string
	buildBinariesOnce = sync.OnceValue(buildBinaries)
)

func TestMain(m *testing.M) {
	// Fault tests spend most of their time waiting, so more of them can run at once than there are cores.
	err := flag.Set("test.parallel", "6")
	if err == nil {
		binaryDirectory, err = os.MkdirTemp("", "holdfast-faults")
	}
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(binaryDirectory)

	m.Run()
}

func buildBinaries() error {
	moduleRoot, err := proc.FindModuleRoot()
	if err != nil {
		return err
	}

	// The test cache tracks only the paths that a test opens. Walking the module makes a source change invalidate it.
	err = filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != moduleRoot && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return proc.Build(moduleRoot, binaryDirectory, "./cmd/worker", "./cmd/submit", "github.com/nats-io/nats-server/v2")
}

// selectByForm returns fullValue with the -full flag, and shortValue without it.
func selectByForm[T any](shortValue, fullValue T) T {
	if *isFullForm {
		return fullValue
	}
	return shortValue
}

// getRoundCount returns the -rounds flag if it is set. Otherwise it returns 1, or fullFormCount with the -full flag.
func getRoundCount(fullFormCount int) int { return cmp.Or(*roundCount, selectByForm(1, fullFormCount)) }

// newSeededRandom returns a generator that uses the -seed flag, and logs the seed.
func newSeededRandom(t *testing.T) *rand.Rand {
	t.Logf("seed %d", *randomSeed)
	return rand.New(rand.NewPCG(*randomSeed, 0))
}

// getWaitTimeout returns how long a test waits for one condition before it fails.
func getWaitTimeout() time.Duration { return selectByForm(time.Minute, 4*time.Minute) }

// newTimeoutContext returns a context that expires after getWaitTimeout.
func newTimeoutContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), getWaitTimeout())
	t.Cleanup(cancel)
	return ctx
}

// measureElapsed is time.Since, rounded to milliseconds for logging.
func measureElapsed(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }

// assertDurationAtMost marks the test as failed if actual exceeds limit.
// The short form allows 20 s more, because it shares the machine with other tests.
func assertDurationAtMost(t *testing.T, description string, actual, limit time.Duration) {
	t.Helper()
	limit = selectByForm(limit+20*time.Second, limit)
	if actual > limit {
		t.Errorf("%s: actual %s, expected at most %s", description, actual, limit)
	}
}
