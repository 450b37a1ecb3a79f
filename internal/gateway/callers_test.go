package gateway

import (
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestCallerCounter_CountsEachJobSeparately(t *testing.T) {
	var counter callerCounter
	counter.addCaller("shared")
	counter.addCaller("shared")
	counter.addCaller("other")

	assert.Equal(t, "callers of shared after the first left", counter.removeCaller("shared"), 1)
	assert.Equal(t, "callers of other after its only one left", counter.removeCaller("other"), 0)
	assert.Equal(t, "callers of shared after the second left", counter.removeCaller("shared"), 0)
	assert.Equal(t, "map entries", len(counter.countByJobID), 0)
}
