package outcomes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/outcomes"
)

func TestDetectFailure_SeparatesFailingPipelinesFromInvalidJobs(t *testing.T) {
	// In a history, "." is a done job, "x" a dead one and "m" an idle minute.
	for name, test := range map[string]struct {
		history  string
		expected bool
	}{
		"no jobs":                       {history: "", expected: false},
		"four dead":                     {history: "xxxx", expected: false},
		"five dead":                     {history: "xxxxx", expected: true},
		"low traffic":                   {history: ".mmxmmxmmxmmxmmx", expected: true},
		"nearly all dead":               {history: strings.Repeat("x", 20) + ".x", expected: true},
		"recovered":                     {history: strings.Repeat("x", 20) + ".", expected: false},
		"idle within expiry":            {history: "xxxxxmmmm", expected: true},
		"idle past expiry":              {history: "xxxxxmmmmmm", expected: false},
		"invalid among valid jobs":      {history: strings.Repeat("...x", 20), expected: false},
		"invalid jobs last":             {history: strings.Repeat(".", 50) + "xxxxxxxx", expected: false},
		"invalid jobs last, then idle":  {history: strings.Repeat(".", 50) + "xxxxxxxxmm", expected: false},
		"earlier successes are ignored": {history: strings.Repeat(".", 50) + "mmxxxxx", expected: true},
	} {
		for workerCount := 1; workerCount <= 3; workerCount++ {
			t.Run(fmt.Sprint(name, "/", workerCount), func(t *testing.T) {
				windows := make([]outcomes.Window, workerCount)
				now := time.Unix(1_800_000_000, 0)
				expectedCause := ""
				for index, event := range test.history {
					now = now.Add(time.Millisecond)
					switch event {
					case '.':
						windows[index%workerCount].AddDone(now)
					case 'x':
						expectedCause = fmt.Sprint("cause ", index)
						windows[index%workerCount].AddDead(now, expectedCause)
					case 'm':
						now = now.Add(time.Minute)
					}
				}

				var summaries []outcomes.Summary
				for _, window := range windows {
					summaries = append(summaries, window.Summarize(now))
				}
				cause, isFailing := outcomes.DetectFailure(summaries)
				assert.Equal(t, "is failing", isFailing, test.expected)
				if isFailing {
					assert.Equal(t, "cause", cause, expectedCause)
				}
			})
		}
	}
}
