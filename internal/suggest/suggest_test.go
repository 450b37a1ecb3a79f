package suggest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestNearest_SuggestsOnlySimilarNames(t *testing.T) {
	knownNames := []string{"gpt", "claude", "mini", "timeout", "max_wait", "min_wait", "a"}
	for name, expected := range map[string]string{
		"cluade": "claude", "CLAUDE": "claude", "gtp": "gpt", "timeout_seconds": "timeout", "maxWait": "max_wait",
		"mix_wait": "max_wait", "b": "", "weather": "", "": "", "claude" + strings.Repeat("e", 1<<20): "",
	} {
		if expected != "" {
			expected = ` (did you mean "` + expected + `"?)`
		}
		assert.Equal(t, fmt.Sprintf("hint for %.20q", name), Nearest(name, knownNames), expected)
	}
}
