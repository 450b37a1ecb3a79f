package job

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Duration is a time.Duration that is written as text in JSON and in flags, such as "90s" or "7d".
type Duration time.Duration

var (
	// leadingDaysPattern splits a duration such as "1.5d12h" into its number of days and the remainder.
	leadingDaysPattern = regexp.MustCompile(`^(\d+(?:\.\d+)?)d(.*)$`)
	// wellFormedDurationPattern matches the positive durations that time.ParseDuration rejects only if they overflow.
	wellFormedDurationPattern = regexp.MustCompile(`^\+?((\d+\.?\d*|\.\d+)([nuµm]?s|m|h))+$`)

	errDurationTooLong = errors.New("is over the limit of 10 years")
)

// ParseDuration is time.ParseDuration with an optional leading number of days, as in "7d", and a maximum of MaxDelay.
// Its error messages are phrased to follow the quoted text.
func ParseDuration(text string) (time.Duration, error) {
	var dayCount float64
	match := leadingDaysPattern.FindStringSubmatch(text)
	if match != nil {
		dayCount, _ = strconv.ParseFloat(match[1], 64) // A number that is out of range becomes +Inf.
		text = "0s" + match[2]
	}

	remainder, err := time.ParseDuration(text)
	if err != nil {
		return 0, explainInvalidDuration(text)
	}
	dayNanoseconds := math.Round(dayCount * float64(24*time.Hour))
	if dayNanoseconds > float64(MaxDelay) || remainder > MaxDelay-time.Duration(dayNanoseconds) {
		return 0, errDurationTooLong
	}
	return time.Duration(dayNanoseconds) + remainder, nil
}

// explainInvalidDuration returns the error for text that time.ParseDuration rejects.
func explainInvalidDuration(text string) error {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return errors.New("needs a unit: ms, s, m, h or d, as in 30s")
	}
	if wellFormedDurationPattern.MatchString(text) {
		return errDurationTooLong
	}
	return errors.New("is not a duration such as 500ms, 30s, 1h30m or 7d")
}

// String formats d as time.Duration does, except that zero is "0".
func (d Duration) String() string {
	if d == 0 {
		return "0"
	}
	return time.Duration(d).String()
}

// Set parses text with ParseDuration. It implements flag.Value.
func (d *Duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q %w", TruncateString(text, 40), err)
	}
	*d = Duration(parsed)
	return nil
}

// Type returns the name of the value's type in a flag's help text.
func (*Duration) Type() string { return "duration" }

// MarshalJSON encodes d as a JSON string.
func (d Duration) MarshalJSON() ([]byte, error) { return jsonx.String(d.String()), nil }

// UnmarshalJSON decodes a string that ParseDuration accepts, or a number of seconds. null and "" are zero.
func (d *Duration) UnmarshalJSON(data []byte) error {
	var text string
	if err := jsonx.Unmarshal(data, &text); err != nil {
		text = string(data)
		// A JSON number may have an exponent, which ParseDuration does not accept.
		if seconds, err := strconv.ParseFloat(text, 64); err == nil {
			text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
		}
	}

	if text == "" {
		*d = 0
		return nil
	}
	return d.Set(text)
}
