package queue

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// Any text gives a job count within bounds, as data or as a subject, and an encoded message decodes to the same entries.
func FuzzDispatchMessage(f *testing.F) {
	f.Add("a 1\nb=2E zz\n", uint64(0), uint8(0))
	f.Add("a\n", uint64(1<<64-1), uint8(MaxJobsPerMessage-1))
	f.Fuzz(func(t *testing.T, text string, dispatchToken uint64, extraJobCount uint8) {
		assertValidJobCount := func(description string, jobCount int) {
			if jobCount < 1 || jobCount > MaxJobsPerMessage {
				t.Errorf("%s: actual %d, expected between 1 and %d", description, jobCount, MaxJobsPerMessage)
			}
		}
		if entries, err := parseEntries([]byte(text)); err == nil {
			assertValidJobCount("entries in the data", len(entries))
		}
		assertValidJobCount("job count in the subject", ParseJobCount(text))

		id := text[:min(len(text), job.MaxID)]
		jobCount := int(extraJobCount)%MaxJobsPerMessage + 1
		request := EnqueueRequest{Queue: Queue{Pipeline: "p"}, EscapedID: jsapi.EscapeToken(id), DispatchToken: dispatchToken}
		message, _ := new(Stream).encodeWithSuffix(slices.Repeat([]EnqueueRequest{request}, jobCount))
		entries, err := parseEntries(message.Data)
		assert.NoError(t, err)
		assert.DeepEqual(t, "entries", entries, slices.Repeat([]Entry{{ID: id, DispatchToken: dispatchToken}}, jobCount))
		assert.Equal(t, "job count in "+message.Subject, ParseJobCount(message.Subject), jobCount)
	})
}
