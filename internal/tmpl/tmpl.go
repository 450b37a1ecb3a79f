// Package tmpl renders the templates in a pipeline's configuration. They use the syntax of text/template, and read a
// job's JSON input as .input and the outputs of earlier steps as .steps.
//
// The package's terms are:
//
//   - An action is a {{...}} in a template, and literal text is everything outside actions.
//   - A [Scope] is the data of one job.
//
// Each kind of output has its own parser, which escapes what actions print so that a job cannot change the output's
// structure: [Parse] for plain text, [ParseJSON], [ParseURL] and [ParseHeader]. They all rewrite the parse tree
// (rewrite.go) so that it operates on lazily decoded JSON values (value.go).
//
// A parsed template is safe for concurrent use, and renders at most job.MaxBody bytes.
package tmpl

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"

	"github.com/holdfast/holdfast/job"
)

// AllSteps is in the result of a template's Steps method if the template can read any step. No step has this name.
const AllSteps = "*"

// Text is a parsed template that renders a string.
type Text struct {
	// tree is nil if the template has no actions. literal is then its whole text.
	tree    *template.Template
	literal string
	// literalNodes holds the nodes of tree that contain literal text.
	literalNodes []*parse.TextNode
	stepNames    []string
	plain        plainTemplate
}

// Parse parses a template whose actions print their values without escaping.
func Parse(source string) (*Text, error) { return parseWithPrinter(source, toText) }

// parseWithPrinter parses a template whose actions print their values with printValue.
func parseWithPrinter(source string, printValue func(any) string) (*Text, error) {
	if len(source) > job.MaxBody {
		return nil, fmt.Errorf("the template is %w", job.ErrTooLarge)
	}
	if !strings.Contains(source, "{{") {
		return &Text{literal: source}, nil
	}

	tree, err := template.New("").Funcs(newFuncMap()).Parse(source)
	if err != nil {
		return nil, explainParseError(err)
	}
	fieldActions := findFieldActions(tree.Root.Nodes)
	var r rewriter
	for _, defined := range tree.Templates() {
		isMain := defined == tree
		r.rewriteList(defined.Root, nodeContext{dotIsScope: isMain, dollarIsScope: isMain})
	}
	if r.err != nil {
		return nil, r.err
	}

	nodes := tree.Root.Nodes
	switch {
	case len(nodes) == 0:
		return &Text{}, nil
	case len(nodes) == 1 && nodes[0].Type() == parse.NodeText:
		return &Text{literal: nodes[0].String()}, nil
	}
	tree.Funcs(template.FuncMap{
		getFuncName:         getRequired,
		getOptionalFuncName: getOptional,
		rangeFuncName:       toRangeValue,
	})
	text := &Text{tree: tree, literalNodes: r.literalNodes, stepNames: Union(r.stepNames)}
	text.plain.segments = listPlainSegments(nodes, fieldActions)
	text.setPrinter(printValue)
	return text, nil
}

// setPrinter makes the actions of t, which must have some, print their values with printValue.
func (t *Text) setPrinter(printValue func(any) string) {
	t.tree.Funcs(template.FuncMap{printFuncName: printValue})
	t.plain.printValue = printValue
}

// Literal returns the text of a template that has no actions. It returns false for any other template.
func (t *Text) Literal() (string, bool) { return t.literal, t.tree == nil }

// Steps returns the sorted names of the steps that t reads. The result may include AllSteps.
func (t *Text) Steps() []string { return slices.Clone(t.stepNames) }

// Union returns the names in all of nameLists, sorted and without duplicates.
func Union(nameLists ...[]string) []string {
	names := slices.Concat(nameLists...)
	slices.Sort(names)
	return slices.Compact(names)
}

// Render returns the text for the job in scope. Its errors never quote the template's literal text, which may be secret.
func (t *Text) Render(scope *Scope) (string, error) {
	if t.tree == nil {
		return t.literal, nil
	}

	if text, ok := t.plain.renderText(scope); ok {
		return text, nil
	}

	var output limitedWriter
	if err := t.tree.Execute(&output, scope.getRoot()); err != nil {
		return "", sanitizeRenderError(err)
	}
	return output.text.String(), nil
}

// limitedWriter collects text, and returns errTooLarge if that would exceed job.MaxBody bytes.
type limitedWriter struct{ text strings.Builder }

func (w *limitedWriter) Write(data []byte) (int, error) {
	if w.text.Len()+len(data) > job.MaxBody {
		return 0, errTooLarge
	}
	return w.text.Write(data)
}

const (
	// escapedBrace is an action that prints "{". The rewriter converts it back to literal text.
	escapedBrace = `{{"{"}}`
	// stringLiteralSyntax is a regular expression for a string or character constant in an action.
	stringLiteralSyntax = `"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])+'|` + "`[^`]*`"
)

var completeActionPattern = regexp.MustCompile(`(?s)\{\{(?:/\*.*?\*/|` + stringLiteralSyntax + "|[^\"'`])*?}}")

// Append returns the template source prefix, followed by value escaped as literal text.
// It returns prefix and false if prefix ends inside an action, where literal text is not possible.
func Append(prefix, value string) (string, bool) {
	if strings.Contains(completeActionPattern.ReplaceAllString(prefix, " "), "{{") {
		return prefix, false
	}
	if trimmed, ok := strings.CutSuffix(prefix, "{"); ok {
		prefix = trimmed + escapedBrace
	}
	return prefix + strings.ReplaceAll(value, "{", escapedBrace), true
}
