package config

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/holdfast/holdfast/job"
)

// maxValueCount bounds the number of values in a file after its aliases are expanded. Nested aliases make that
// number grow exponentially.
const maxValueCount = 1 << 20

const quoteHint = " (put quotes around a value with ${…} or {{…}})"

var (
	// unquotedBracesPattern matches a variable or template whose braces YAML would parse as a map.
	unquotedBracesPattern = regexp.MustCompile(`[{\[]([^"']|"[^"]*"|'[^']*')*\$\{|(^|[:,\[-])\s*\{\{`)
	jsonNumberPattern     = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$`)
)

// parseYAML returns the root of the only non-empty document in text, or the first error.
func parseYAML(text string) (*node, *lineError) {
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	if strings.HasPrefix(text, "%YAML 1.2") { // The library parses this version, but rejects its directive.
		text = "#" + text
	}
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		message := describeInvalidCharacters(line)
		if message != "" {
			return nil, &lineError{line: i + 1, message: message}
		}
	}

	resolver := aliasResolver{resolvedAnchors: map[*yaml.Node]*node{}}
	root := &node{kind: kindNull, line: 1}
	yamlDecoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := yamlDecoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return root, resolver.firstError
		}
		if err != nil {
			return nil, explainSyntaxError(err, lines)
		}

		resolved := resolver.resolveNode(document.Content[0], 0)
		switch {
		case resolved.kind == kindNull:
		case root.kind == kindNull:
			root = resolved
		default:
			resolver.addErrorf(document.Content[0], "a second YAML document starts here, and the file can hold only one")
		}
	}
}

// describeInvalidCharacters returns an error message if line has characters that the library must not be given,
// and otherwise "".
func describeInvalidCharacters(line string) string {
	switch {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		return "this is not UTF-8 text: save the file as UTF-8"
	case strings.ContainsFunc(line, func(character rune) bool { return character != '\t' && unicode.IsControl(character) }):
		return "this line has a control character, such as a terminal's colour code"
	case strings.ContainsAny(line, "\u2028\u2029"): // The library treats these as line breaks, but editors do not.
		return "this line has an invisible line separator (U+2028 or U+2029): replace it with a space or a new line"
	}
	return ""
}

// explainSyntaxError locates the library's error in lines, and adds a hint for common mistakes.
func explainSyntaxError(err error, lines []string) *lineError {
	loadError, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return &lineError{line: 1, message: "not valid YAML"}
	}
	clampLine := func(mark yaml.Mark) int { return min(max(mark.Line, 1), len(lines)) }
	line := clampLine(loadError.Mark)
	message := "not valid YAML: " + loadError.Message

	// An unclosed quote or bracket, or a key with no colon, is detected on a later line. Report where it starts.
	context := loadError.ContextMsg
	if strings.Contains(context, "quoted") || strings.Contains(context, "flow") || strings.Contains(context, "simple key") {
		line = clampLine(loadError.ContextMark)
		message += " " + context
	}

	lineText := lines[line-1]
	previousLineText := lines[max(line-2, 0)]
	switch {
	case strings.HasPrefix(strings.TrimLeft(lineText, " "), "\t"):
		message = "not valid YAML: indent with spaces, not tabs"
	case strings.Contains(previousLineText+lineText, "\u00a0"):
		message += " (this line or the one above has a no-break space, which is not a space to YAML)"
	case unquotedBracesPattern.MatchString(lineText):
		message += quoteHint
	case strings.Count(lineText, ": ") > 1 && !strings.ContainsAny(lineText, "{["):
		message += ` (put quotes around a value with ": ")`
	}
	return &lineError{line: line, message: message}
}

// aliasResolver converts the library's nodes to this package's, and resolves aliases and merge keys.
type aliasResolver struct {
	// resolvedAnchors holds only anchors that are completely resolved, so an alias inside its own anchor is not found.
	resolvedAnchors map[*yaml.Node]*node
	firstError      *lineError
}

// addErrorf records an error, unless there already is one.
func (r *aliasResolver) addErrorf(at *yaml.Node, format string, args ...any) {
	if r.firstError == nil {
		r.firstError = &lineError{line: at.Line, message: fmt.Sprintf(format, args...)}
	}
}

func (r *aliasResolver) resolveNode(source *yaml.Node, depth int) *node {
	resolved := &node{kind: kindNull, line: source.Line, text: source.Value, valueCount: 1}
	switch {
	case depth > job.MaxDepth:
		r.addErrorf(source, "this is nested deeper than the limit of %d levels", job.MaxDepth)
	case source.Style&yaml.TaggedStyle != 0 && (source.Tag != "!!str" || source.Kind != yaml.ScalarNode):
		r.addErrorf(source, "YAML tags are not supported: put quotes around a value that starts with '!'")
	case source.Kind == yaml.AliasNode:
		if anchored, ok := r.resolvedAnchors[source.Alias]; ok {
			return anchored
		}
		r.addErrorf(source, "the anchor %s cannot hold its own alias", quoteValue(source.Value))
	case source.Kind == yaml.SequenceNode:
		resolved.kind = kindList
		for i, item := range source.Content {
			resolved.children = append(resolved.children, entry{key: strconv.Itoa(i), line: item.Line, node: r.resolveNode(item, depth+1)})
		}
	case source.Kind == yaml.MappingNode:
		resolved.kind = kindMap
		resolved.children = r.resolveMembers(source, depth+1)
	default:
		resolved.kind = getScalarKind(source)
	}

	for _, child := range resolved.children {
		resolved.valueCount = min(resolved.valueCount+child.valueCount, maxValueCount+1)
	}
	if resolved.valueCount > maxValueCount {
		r.addErrorf(source, "with its aliases expanded, this is over the limit of %d values", maxValueCount)
	}
	if source.Anchor != "" {
		r.resolvedAnchors[source] = resolved
	}
	return resolved
}

func getScalarKind(scalar *yaml.Node) nodeKind {
	tag := scalar.ShortTag()
	switch {
	case tag == "!!null":
		return kindNull
	case tag == "!!bool":
		return kindBool
	case tag == "!!int", tag == "!!float", scalar.Style == 0 && jsonNumberPattern.MatchString(scalar.Value):
		return kindNumber
	}
	return kindString
}

// resolveMembers returns the members of mapping with its merge keys ("<<") applied. The map's own keys take
// precedence, and then those of the earlier merged map.
func (r *aliasResolver) resolveMembers(mapping *yaml.Node, depth int) []entry {
	var members, mergedMembers []entry
	hasKey := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		keySource := pair[0]
		if keySource.Kind != yaml.ScalarNode {
			r.addErrorf(keySource, "a key must be text%s", quoteHint)
		}
		key := r.resolveNode(keySource, depth)
		value := r.resolveNode(pair[1], depth)
		if r.firstError != nil {
			return nil
		}
		if keySource.ShortTag() == "!!merge" {
			mergedMembers = append(mergedMembers, r.collectMergedMembers(keySource, value)...)
			continue
		}

		if hasKey[key.text] {
			r.addErrorf(keySource, "the key %s is set twice", quoteValue(key.text))
		} else if mapping.Style&yaml.FlowStyle != 0 && value.kind == kindNull && value.text == "" {
			r.addErrorf(keySource, "a key within {…} has no value: put a space after its colon, and quotes around a value with a comma")
		}
		members = append(members, entry{key: key.text, line: key.line, node: value})
		hasKey[key.text] = true
	}

	for _, member := range mergedMembers {
		if !hasKey[member.key] {
			members = append(members, member)
			hasKey[member.key] = true
		}
	}
	return members
}

// collectMergedMembers returns the members of value, which is the map or list of maps under mergeKey.
func (r *aliasResolver) collectMergedMembers(mergeKey *yaml.Node, value *node) []entry {
	sources := []entry{{node: value}}
	if value.kind == kindList {
		sources = value.children
	}
	var members []entry
	for _, source := range sources {
		if source.kind != kindMap {
			r.addErrorf(mergeKey, "<< must be given a map, or a list of maps")
		}
		members = append(members, source.children...)
	}
	return members
}
