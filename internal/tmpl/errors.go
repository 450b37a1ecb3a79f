package tmpl

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/suggest"
	"github.com/holdfast/holdfast/job"
)

var errTooLarge = fmt.Errorf("the rendered text is %w", job.ErrTooLarge)

// dataError reports that a job's data does not fit a template. It contains none of the template's literal text.
type dataError string

func (e dataError) Error() string { return string(e) }

func dataErrorf(format string, args ...any) error { return dataError(fmt.Sprintf(format, args...)) }

// These patterns match parts of the error messages of text/template.
var (
	parseLocationPattern   = regexp.MustCompile(`^template: :(\d+): `)
	unknownFunctionPattern = regexp.MustCompile(`^function "(.*)" not defined`)
	execLocationPattern    = regexp.MustCompile(`(?s)^.*>: `)
	stringLiteralPattern   = regexp.MustCompile(stringLiteralSyntax)
)

// explainParseError rewords a parse error of text/template, and adds a hint for the common mistakes.
func explainParseError(err error) error {
	message := err.Error()
	var location string
	locationMatch := parseLocationPattern.FindStringSubmatch(message)
	if locationMatch != nil {
		message = message[len(locationMatch[0]):]
		if locationMatch[1] != "1" {
			location = " on its line " + locationMatch[1]
		}
	}

	functionMatch := unknownFunctionPattern.FindStringSubmatch(message)
	switch {
	case functionMatch != nil:
		knownNames := []string{"and", "or", "not", "index", "print", "printf", ".input", ".steps"}
		knownNames = slices.AppendSeq(knownNames, maps.Keys(newFuncMap()))
		message += suggest.Nearest(functionMatch[1], knownNames)
	case strings.Contains(message, "U+002D"): // A field name contains a hyphen.
		message += ` (read such a name with index, as in {{index .steps "web-search"}})`
	case message == "unexpected EOF":
		message = "an {{end}} is missing"
	}
	return fmt.Errorf("the template is malformed%s: %s", location, message)
}

// sanitizeRenderError removes the template's source from an execution error of text/template, which quotes the
// failed action and sometimes its arguments.
func sanitizeRenderError(err error) error {
	if errors.Is(err, errTooLarge) {
		return errTooLarge
	}
	if dataErr, ok := errors.AsType[dataError](err); ok {
		return dataErr
	}

	const maxMessageBytes = 200
	message := stringLiteralPattern.ReplaceAllString(err.Error(), `"…"`)
	message = execLocationPattern.ReplaceAllString(message, "")
	return errors.New(job.TruncateString(message, maxMessageBytes))
}
