package records

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// Any bytes decode to a record, which is dead if they are corrupt, and the encoding of that record round-trips.
func FuzzRecord(f *testing.F) {
	storedAt := time.Unix(1, 0)
	seed := record.New(job.Request{Pipeline: "p", ID: "a\n", Input: []byte(`{"a":1}`), Delay: 1}, storedAt)
	seed.Steps = []record.StepRecord{{Output: record.Body{Object: "large"}}, {}}
	encodedSeed, err := Encode(&seed)
	assert.NoError(f, err)
	f.Add(encodedSeed)
	f.Add(encodedSeed[:len(encodedSeed)-1])
	f.Add([]byte("null\n"))

	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second record.Record
		if ok := Decode(&first, "a", data, storedAt); !ok {
			assert.Equal(t, "state of a corrupt record", first.State, job.Dead)
		}
		first.ToJob() // must not panic
		expected, err := Encode(&first)
		assert.NoError(t, err)

		ok := Decode(&second, "a", expected, storedAt)
		assert.Equal(t, "the encoded record is valid", ok, true)
		actual, err := Encode(&second)
		assert.NoError(t, err)
		assert.Equal(t, "second encoding", string(actual), string(expected))
	})
}
