package job

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

// ParseDuration agrees with time.ParseDuration up to MaxDelay, and every parsed duration survives a JSON round trip.
func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"0", "1h30m", "1.5d12h", "-1s", "3650d1ns", "87600h1ns", "99999999h", "1d-1h", "30", "NaN"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		actual, err := ParseDuration(text)
		expected, standardErr := time.ParseDuration(text)
		if standardErr == nil && expected <= MaxDelay {
			assert.NoError(t, err)
			assert.Equal(t, "duration", actual, expected)
		}
		if err != nil {
			return
		}
		if actual > MaxDelay {
			t.Errorf("duration: actual %s, expected at most %s", actual, MaxDelay)
		}

		encoded, err := Duration(actual).MarshalJSON()
		assert.NoError(t, err)
		var decoded Duration
		assert.NoError(t, decoded.UnmarshalJSON(encoded))
		assert.Equal(t, "duration after a round trip", decoded, Duration(actual))
	})
}

// A rejected request has a short error message, and an accepted one can be stored and survives a JSON round trip.
func FuzzRequest(f *testing.F) {
	f.Add([]byte(`{"pipeline":"p","input":{"a": [1.0, "\u00e9"]},"id":"é","priority":"low","delay":1.5,"deadline":"7d"}`))
	f.Add([]byte("\uFEFF" + `{"pipeline":"p","input":null,"user":"u","traceparent":"00-"}`))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Add([]byte(`{"pipeline":"p","input":` + strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1) + `}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		request, err := ParseRequest(body)
		if err == nil {
			request, err = request.Normalize()
		}
		if err != nil {
			if len(err.Error()) > MaxReason || !utf8.ValidString(err.Error()) {
				t.Fatalf("error: actual %q, expected valid UTF-8 of at most %d bytes", err, MaxReason)
			}
			return
		}

		// A record stores its input on one line.
		if !json.Valid(request.Input) || bytes.ContainsAny(request.Input, "\n\x1e") || exceedsMaxDepth(request.Input) {
			t.Fatalf("accepted the input %q, which cannot be stored", request.Input)
		}

		encoded, err := jsonx.Marshal(request)
		assert.NoError(t, err)
		decoded, err := ParseRequest(encoded)
		assert.NoError(t, err)
		decoded.Input = request.Input // Encoding may change the escapes in the input.
		assert.DeepEqual(t, "request after a round trip", decoded, request)
	})
}
