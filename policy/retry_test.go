package policy

import (
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestPreset_ReturnsDocumentedValues(t *testing.T) {
	actual := map[string]Retry{}
	for _, name := range PresetNames() {
		actual[name], _ = Preset(name)
	}

	assert.DeepEqual(t, "presets", actual, map[string]Retry{
		"llm":        {Attempts: 3, MinWait: 2 * time.Second, MaxWait: 30 * time.Second},
		"mcp_server": {Attempts: 2, MinWait: time.Second, MaxWait: 10 * time.Second},
		"tool_web":   {Attempts: 3, MinWait: time.Second, MaxWait: 15 * time.Second},
		"tool_db":    {Attempts: 2, MinWait: time.Second / 2, MaxWait: 5 * time.Second},
		"patient":    {Attempts: 5, MinWait: time.Second, MaxWait: 60 * time.Second},
	})
}

func TestBackoff_DoublesUpToMaxWait(t *testing.T) {
	for failureCount, expected := range map[int]time.Duration{
		1: 2 * time.Second, 2: 4 * time.Second, 4: 16 * time.Second, 5: 30 * time.Second, 1 << 30: 30 * time.Second,
	} {
		description := fmt.Sprintf("backoff after %d failures", failureCount)
		assert.Equal(t, description, llmRetry.Backoff(failureCount, 0, 0), expected)

		actual := llmRetry.Backoff(failureCount, 0, 0.999)
		if actual <= expected || actual > expected+expected/10 {
			t.Errorf("%s with jitter: actual %v, expected up to one tenth more than %v", description, actual, expected)
		}
	}
}
