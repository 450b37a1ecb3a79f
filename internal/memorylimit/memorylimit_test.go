package memorylimit

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestSetFromProvider_AppliesContainerLimitUnlessOverridden(t *testing.T) {
	noCgroup := func() (uint64, error) { return 0, memlimit.ErrNoCgroup }
	for name, test := range map[string]struct {
		provider     memlimit.Provider
		goMemLimit   string
		initialLimit int64
		expected     int64
	}{
		"container":  {provider: memlimit.Limit(1000 << 20), initialLimit: math.MaxInt64, expected: 900 << 20},
		"GOMEMLIMIT": {provider: memlimit.Limit(1000 << 20), goMemLimit: "2GiB", initialLimit: 2 << 30, expected: 2 << 30},
		"no cgroup":  {provider: noCgroup, initialLimit: math.MaxInt64, expected: math.MaxInt64},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("GOMEMLIMIT", test.goMemLimit)
			previousLimit := debug.SetMemoryLimit(test.initialLimit)
			defer debug.SetMemoryLimit(previousLimit)

			setFromProvider(test.provider)
			assert.Equal(t, "memory limit", debug.SetMemoryLimit(-1), test.expected)
		})
	}
}
