package job

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestDuration_UnmarshalsTextAndSeconds(t *testing.T) {
	t.Parallel()
	for encoded, expected := range map[string]string{
		`"90s"`: "1m30s", `"0.7d"`: "16h48m0s", `"3650d"`: "87600h0m0s",
		`1.5`: "1.5s", `1e3`: "16m40s", `1e-05`: "10µs",
		`null`: "0", `""`: "0",
	} {
		actual := Duration(time.Hour)
		assert.NoError(t, json.Unmarshal([]byte(encoded), &actual))
		assert.Equal(t, encoded, actual.String(), expected)
	}
}

func TestDuration_UnmarshalRejectsInvalidValues(t *testing.T) {
	t.Parallel()
	for encoded, expectedMessage := range map[string]string{
		`"3650d1ns"`: "10 years", `"99999999h"`: "10 years", `1e30`: "10 years",
		`true`: `"true" is not a duration`, `"soon"`: `"soon"`,
	} {
		var duration Duration
		err := json.Unmarshal([]byte(encoded), &duration)
		assert.Contains(t, "error for "+encoded, fmt.Sprint(err), expectedMessage)
	}
}
