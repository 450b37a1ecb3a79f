package jsapi

import (
	"regexp"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func FuzzEscapeToken(f *testing.F) {
	for _, seed := range []string{"", "=", "a.b *>\n", "=41", "é\xff", "0123456789abcdefghijkl--7"} {
		f.Add(seed)
	}
	tokenPattern := regexp.MustCompile(`^[\w=-]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		token := EscapeToken(text)
		assert.Equal(t, token+" is one token", tokenPattern.MatchString(token), true)
		assert.Equal(t, "unescaped token", UnescapeToken(token), text)
		assert.Equal(t, "unescaping does not lengthen the text", len(UnescapeToken(text)) <= len(text), true)
	})
}
