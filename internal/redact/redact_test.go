package redact

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestRedactJSON_RedactsEverySpelling(t *testing.T) {
	redactor := New([]string{"sk-abc+def/12345678", "12345678901", "short"})
	for input, expected := range map[string]string{
		`{"h":"Bearer sk-abc+def/12345678"}`:       `{"h":"Bearer [redacted]"}`,
		`{"h":"sk-abc\u002Bdef\/12345678\u0022"}`:  `{"h":"[redacted]\u0022"}`,
		`"?k=sk-abc%2Bdef%2F12345678"`:             `"?k=[redacted]"`,
		`{"pin":12345678901}`:                      `"{\"pin\":[redacted]}"`,
		`"a short \u002B honest \\u0041 sentence"`: `"a short \u002B honest \\u0041 sentence"`,
	} {
		actual, isChanged := redactor.RedactJSON([]byte(input))
		assert.Equal(t, input, string(actual), expected)
		assert.Equal(t, "isChanged for "+input, isChanged, input != expected)
	}
}

func TestRedactText_IgnoresPlaceholdersAndRedactsCredentials(t *testing.T) {
	for _, placeholder := range []string{
		"anything", "not-needed", "lm-studio", "sk-no-key-required", "YOUR_API_KEY", "whatever", "Bearer ollama",
		"sk-xxxxxxxx", "placeholder",
	} {
		text := "Ask me " + placeholder
		assert.Equal(t, placeholder, New([]string{placeholder}).RedactText(text), text)
	}
	for _, credential := range []string{
		"sunshine", "password", "changeme", "correct-horse-battery", "anything42", "sk-test-0123456789abcdef", "qzjxkvbwmfhd",
	} {
		assert.Equal(t, credential, New([]string{credential}).RedactText("It is "+credential), "It is "+Marker)
	}
}

func FuzzExcerpt(f *testing.F) {
	const key = "sk-Zq7Xw9Jv3Kp5Qz8Y"
	f.Add("bad key ", "\r\n\x1b[0m")
	f.Add("ab"+strings.Repeat("語", 200), "")
	f.Add(strings.Repeat("a", 390), " b")
	f.Fuzz(func(t *testing.T, prefix, suffix string) {
		if !utf8.ValidString(prefix) || !utf8.ValidString(suffix) {
			t.Skip()
		}
		actual := Excerpt(prefix+key+suffix, []string{key})
		leaksKey := strings.Contains(actual, key[:8]) && !strings.Contains(prefix+suffix, key[:8])
		if len(actual) > job.MaxReason || !utf8.ValidString(actual) || strings.ContainsAny(actual, "\r\n\x1b") || leaksKey {
			t.Fatalf("actual %q, expected one short line of UTF-8 without the key", actual)
		}
	})
}
