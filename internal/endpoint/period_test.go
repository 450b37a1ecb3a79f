package endpoint

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestParsePeriod_AcceptsDurationsDatesAndTimes(t *testing.T) {
	now := time.Date(2027, 1, 10, 12, 0, 0, 0, time.FixedZone("", 5*3600))
	for text, expected := range map[string]string{
		"":                          "0001-01-01T00:00:00Z",
		"90m":                       "2027-01-10T05:30:00Z",
		"7d":                        "2027-01-03T07:00:00Z",
		"2026-12-31":                "2026-12-31T00:00:00Z",
		"2027-01-02T03:04:05.5Z":    "2027-01-02T03:04:05.5Z",
		"2027-01-02t03:04:06z":      "2027-01-02T03:04:06Z",
		"2027-01-02T03:04:05+02:00": "2027-01-02T01:04:05Z",
		"2027-01-02T03:04:05 01:00": "2027-01-02T02:04:05Z",
		"2027-01-02 03:04:05 03:00": "2027-01-02T00:04:05Z",
		"2027-01-02 03:04:05-03:00": "2027-01-02T06:04:05Z",
	} {
		since, _, err := ParsePeriod(text, "", now)
		assert.NoError(t, err)
		assert.Equal(t, "since for "+text, since.UTC().Format(time.RFC3339Nano), expected)
	}
}

func TestParsePeriod_NamesTheInvalidParameter(t *testing.T) {
	for _, text := range []string{"yesterday", "2027", "-1h", "2027-02-30", "2027-01-02T03:04:05", "2027-01-02 "} {
		_, _, err := ParsePeriod("1h", text, time.Now())
		if err == nil {
			t.Fatalf("error for %q: actual nil, expected an error", text)
		}
		assert.Contains(t, "error", err.Error(), "until must be", text)
	}
}
