package config

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/suggest"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// joinMessages returns an error with one line for each of the first 20 messages. Adjacent duplicates are dropped.
func joinMessages(messages []string) error {
	const maxCount = 20
	messages = slices.Compact(messages)
	if len(messages) > maxCount {
		omittedCount := len(messages) - maxCount
		messages = append(messages[:maxCount], fmt.Sprintf("and %d more", omittedCount))
	}
	return errors.New(strings.Join(messages, "\n"))
}

// quoteValue formats a value for a message. Every message must use it, because Load finds values that came from
// variables by this exact form, and redacts them.
func quoteValue(value string) string { return strconv.Quote(job.TruncateString(value, 80)) }

// formatSuggestion returns the suffix of a message about an unknown name. It suggests the most similar of knownNames,
// or else lists them all if there are at most 12.
func formatSuggestion(name string, knownNames []string) string {
	suggestion := suggest.Nearest(name, knownNames)
	if suggestion != "" || len(knownNames) == 0 || len(knownNames) > 12 {
		return suggestion
	}
	return " (known: " + strings.Join(knownNames, ", ") + ")"
}

func formatUnknownPreset(name string) string {
	return quoteValue(name) + " is not a retry preset" + formatSuggestion(name, policy.PresetNames())
}
