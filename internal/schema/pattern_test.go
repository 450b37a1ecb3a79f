package schema

import (
	"strings"
	"testing"

	"github.com/dlclark/regexp2/v2"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

func TestValidate_ECMAScriptPatterns(t *testing.T) {
	for _, test := range []struct{ pattern, valid, invalid string }{
		{pattern: `^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$`, valid: "-1.50", invalid: "+."},
		{pattern: `^(?=.)\d$`, valid: "1", invalid: "1\n"},
		{pattern: `^(?=.)\d$`, valid: "2", invalid: "٢"},
		{pattern: `^(\p{L})\1$`, valid: "éé", invalid: "ée"},
		{pattern: `(?<!\_)a`, valid: "ba", invalid: "_a"},
		{pattern: `^\u00e9$`, valid: "é", invalid: "e"},
		{pattern: `^\S+$`, valid: "東京", invalid: "東\u3000京"},
		{pattern: `(?i)\A[[:alpha:]]\s\pL\z`, valid: "A é", invalid: "1 é"},
		{pattern: `^(\w+\s?)*$`, valid: "a b", invalid: strings.Repeat("a", 64) + "!"},
		{pattern: `^(?!x)(a|b)*$`, valid: strings.Repeat("ab", 50_000), invalid: "abc"},
	} {
		compiled, err := Compile([]byte(`{"pattern":` + string(jsonx.String(test.pattern)) + `}`))
		if err != nil {
			t.Errorf("pattern %s: %v", test.pattern, err)
			continue
		}
		if err := compiled.Validate(jsonx.String(test.valid)); err != nil {
			t.Errorf("pattern %s, value %.20q: actual error %v, expected none", test.pattern, test.valid, err)
		}
		if err := compiled.Validate(jsonx.String(test.invalid)); err == nil || !strings.Contains(err.Error(), "does not match") {
			t.Errorf("pattern %s, value %q: actual error %v, expected a mismatch", test.pattern, test.invalid, err)
		}
	}
}

func TestValidate_MatchTimeoutFailsEvenUnderNot(t *testing.T) {
	compiled, err := Compile([]byte(`{"not":{"pattern":"^(?=.)(a|aa|a?a)+\\1$"}}`))
	assert.NoError(t, err)

	err = compiled.Validate(jsonx.String(strings.Repeat("a", 200) + "!"))
	assert.ErrorIs(t, "validation", err, regexp2.ErrMatchTimeout)
}
