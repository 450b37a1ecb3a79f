package archiver

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/store"
)

// appendMark appends mark to marks, and removes those that findDueMark no longer returns for delay.
// The sequences of the result do not decrease.
func appendMark(marks []store.ProgressMark, mark store.ProgressMark, delay time.Duration) []store.ProgressMark {
	if len(marks) > 0 {
		last := marks[len(marks)-1]
		mark.ResultSequence = max(mark.ResultSequence, last.ResultSequence)
		mark.JobsSequence = max(mark.JobsSequence, last.JobsSequence)
	}
	for len(marks) > 1 && time.Since(marks[1].At) >= delay {
		marks = marks[1:]
	}
	return append(marks, mark)
}

// findDueMark returns the latest of marks that is at least delay old, or the zero mark.
func findDueMark(marks []store.ProgressMark, delay time.Duration) store.ProgressMark {
	for _, mark := range slices.Backward(marks) {
		if time.Since(mark.At) >= delay {
			return mark
		}
	}
	return store.ProgressMark{}
}
