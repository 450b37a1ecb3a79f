// Package redact finds the secrets in a configuration and removes them from text.
//
// A secret is a credential, such as an API key. A placeholder is a value such as "not-needed" that is configured as a
// credential for a server that checks none. Redacting replaces each occurrence of a secret with Marker.
package redact

import (
	"encoding/json/jsontext"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	// Marker is the text that replaces a secret.
	Marker = "[redacted]"
	// MinSecretBytes is the length of the shortest secret that a Redactor replaces.
	// Shorter values, such as "x" or "ollama", also occur in ordinary text.
	MinSecretBytes = 8
)

// Redactor removes secrets from the outputs and errors of components. The zero value changes nothing.
type Redactor struct {
	// spellings holds each secret in plain, JSON-escaped and URL-escaped form, longest first. Copies of a Redactor share it.
	spellings *atomic.Pointer[[]string]
}

func (r Redactor) getSpellings() []string {
	if r.spellings == nil {
		return nil
	}
	return *r.spellings.Load()
}

// AddSecret makes r, which must be a result of New, also redact secret. It is safe for concurrent use.
func (r Redactor) AddSecret(secret string) {
	added := New([]string{secret}).getSpellings()
	for isStored := false; !isStored; {
		current := r.spellings.Load()
		isStored = r.spellings.CompareAndSwap(current, new(SortLongestFirst(slices.Concat(*current, added))))
	}
}

// RemoveSecret undoes AddSecret.
func (r Redactor) RemoveSecret(secret string) {
	removed := New([]string{secret}).getSpellings()
	isRemoved := func(spelling string) bool { return slices.Contains(removed, spelling) }
	for isStored := false; !isStored; {
		current := r.spellings.Load()
		isStored = r.spellings.CompareAndSwap(current, new(slices.DeleteFunc(slices.Clone(*current), isRemoved)))
	}
}

// New returns a Redactor for secrets. It ignores placeholders, so that they change no answer.
func New(secrets []string) Redactor {
	return NewForPlan(slices.DeleteFunc(slices.Clone(secrets), IsPlaceholder))
}

// NewForPlan returns a Redactor that also replaces placeholders.
// The job ids of stored batches are digests of a plan that was redacted in this way.
func NewForPlan(secrets []string) Redactor {
	var spellings []string
	for _, secret := range secrets {
		if len(secret) < MinSecretBytes {
			continue
		}
		escaped := EscapeJSON(secret)
		spellings = append(spellings,
			secret, escaped, strings.ReplaceAll(escaped, "/", `\/`), url.QueryEscape(secret), url.PathEscape(secret))
	}
	redactor := Redactor{spellings: &atomic.Pointer[[]string]{}}
	redactor.spellings.Store(new(SortLongestFirst(spellings)))
	return redactor
}

// EscapeJSON returns secret as it appears between the quotes of a JSON string.
func EscapeJSON(secret string) string {
	quoted := jsonx.String(secret)
	return string(quoted[1 : len(quoted)-1])
}

// RedactText returns text without its secrets. A text that contains no secret is returned unchanged.
func (r Redactor) RedactText(text string) string {
	if len(r.getSpellings()) == 0 {
		return text
	}

	unescaped := unescapeASCII(text)
	redacted := unescaped
	for _, spelling := range r.getSpellings() {
		redacted = strings.ReplaceAll(redacted, spelling, Marker)
	}
	if redacted == unescaped {
		return text
	}
	return redacted
}

// RedactJSON returns a JSON value without its secrets, and reports whether it contained any.
// If a secret was outside a JSON string, the redacted text is not valid JSON and is returned as one JSON string.
func (r Redactor) RedactJSON(value []byte) (result []byte, isChanged bool) {
	if len(r.getSpellings()) == 0 {
		return value, false
	}

	redacted := r.RedactText(string(value))
	if redacted == string(value) {
		return value, false
	}
	if !jsontext.Value(redacted).IsValid(jsontext.AllowDuplicateNames(true)) {
		return jsonx.String(redacted), true
	}
	return []byte(redacted), true
}

// escapePattern matches the \u escape of a printable ASCII character. Its second alternative consumes every other
// escape, so that an escaped backslash does not start a match.
var escapePattern = regexp.MustCompile(`\\u00[2-7][0-9a-fA-F]|\\.`)

// unescapeASCII decodes the optional escapes that some JSON encoders write, such as \u002B for the '+' of a base64 key.
func unescapeASCII(text string) string {
	if !strings.Contains(text, `\u00`) {
		return text
	}
	return escapePattern.ReplaceAllStringFunc(text, func(escape string) string {
		code, err := strconv.ParseUint(escape[min(2, len(escape)):], 16, 8)
		if err == nil && code != '"' && code != '\\' {
			return string(rune(code))
		}
		return escape
	})
}
