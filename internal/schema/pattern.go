package schema

import (
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/holdfast/holdfast/job"
)

const (
	matchTimeout = time.Second
	// maxBacktrackingSlots bounds the memory of one match, and allows a repeated group to span a long answer.
	maxBacktrackingSlots = 1 << 22
)

// pattern is a compiled ECMAScript regular expression. At least one of its two engines is set.
type pattern struct {
	source string
	// linear matches in linear time. It is nil if the source needs backtracking, as a lookaround does.
	linear *regexp.Regexp
	// backtracking is nil if linear gives the ECMAScript result for all text.
	backtracking *regexp2.Regexp
}

// matchError is the panic value that aborts a validation, because jsonschema.Regexp cannot return an error.
// Reporting a mismatch instead would let a value pass under "not" or "patternProperties".
type matchError struct{ error }

// compilePattern is the regular expression engine of the jsonschema compiler. It prefers package regexp, whose syntax
// gives the ECMAScript result except that \s matches fewer characters.
func compilePattern(source string) (jsonschema.Regexp, error) {
	linear, _ := regexp.Compile(source) // If both engines fail, the ECMAScript engine's error is returned.
	if linear != nil && !strings.Contains(strings.ToLower(source), `\s`) {
		return &pattern{source: source, linear: linear}, nil
	}

	stackLimit := regexp2.OptionMaxBacktrackingStackSize(maxBacktrackingSlots)
	backtracking, err := regexp2.Compile(source, regexp2.ECMAScript|regexp2.Unicode, stackLimit)
	if err != nil && linear != nil {
		return &pattern{source: source, linear: linear}, nil
	}
	if err != nil { // Unicode mode rejects unnecessary escapes such as \_, which generated schemas often contain.
		backtracking, err = regexp2.Compile(source, regexp2.ECMAScript, stackLimit)
	}
	if err != nil {
		return nil, err
	}
	backtracking.MatchTimeout = matchTimeout
	return &pattern{source: source, linear: linear, backtracking: backtracking}, nil
}

func (p *pattern) String() string { return p.source }

// MatchString panics with a matchError if the match exceeds matchTimeout or maxBacktrackingSlots.
func (p *pattern) MatchString(text string) bool {
	if p.backtracking == nil || p.linear != nil && !strings.ContainsFunc(text, isECMAScriptOnlySpace) {
		return p.linear.MatchString(text)
	}
	isMatch, err := p.backtracking.MatchString(text)
	if err != nil {
		panic(matchError{error: fmt.Errorf("cannot check the pattern %q: %w", job.TruncateString(p.source, 200), err)})
	}
	return isMatch
}

// isECMAScriptOnlySpace reports whether \s matches r in ECMAScript but not in package regexp.
func isECMAScriptOnlySpace(r rune) bool {
	return r == '\v' || r == '\uFEFF' || r > unicode.MaxASCII && unicode.Is(unicode.Z, r)
}

// recoverMatchError must be deferred. It recovers from a matchError panic and stores the error in *err.
func recoverMatchError(err *error) {
	switch recovered := recover().(type) {
	case nil:
	case matchError:
		*err = recovered.error
	default:
		panic(recovered)
	}
}
