package redact

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/holdfast/holdfast/job"
)

// maxExcerptBytes leaves 100 bytes of a failure's reason for the text that precedes the excerpt.
const maxExcerptBytes = job.MaxReason - 100

// Excerpt returns the start of text on one line, with secrets of any length redacted.
// It truncates only between words, because a Redactor would not recognise half of a secret.
func Excerpt(text string, secrets []string) string {
	for _, secret := range secrets {
		if secret != "" && !IsPlaceholder(secret) {
			text = strings.ReplaceAll(text, secret, Marker)
		}
	}

	isWhiteSpace := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	text = strings.Join(strings.FieldsFunc(text, isWhiteSpace), " ")
	if len(text) <= maxExcerptBytes {
		return text
	}

	isWordBoundary := func(r rune) bool { return r > unicode.MaxASCII || strings.ContainsRune(` "<>,`, r) }
	end := strings.LastIndexFunc(text[:maxExcerptBytes], isWordBoundary)
	return job.TruncateString(text, max(end, 0))
}

// maskedKeyPattern matches a word that could be an API key, whole or partly masked.
var maskedKeyPattern = regexp.MustCompile(`[\w*•…-]+(\.+[\w*•…-]+)*`)

// RemoveKeyFragments redacts apiKey, and each word that contains its first 8 bytes, its last 4 bytes or a mask such as "***".
// Providers quote keys in these forms. Only the first maxBytes of the text are kept.
func RemoveKeyFragments(text, apiKey string, maxBytes int) string {
	fragments := []string{"***", "•••"}
	// The fragments of a short key or a placeholder also occur in ordinary words.
	if len(apiKey) >= MinSecretBytes && !IsPlaceholder(apiKey) {
		fragments = append(fragments, apiKey[:8], apiKey[len(apiKey)-4:])
		text = strings.ReplaceAll(text, apiKey, Marker)
	}

	return maskedKeyPattern.ReplaceAllStringFunc(text[:min(len(text), maxBytes)], func(word string) string {
		if slices.ContainsFunc(fragments, func(fragment string) bool { return strings.Contains(word, fragment) }) {
			return Marker
		}
		return word
	})
}
