package tmpl

import (
	"strings"
	"text/template/parse"

	"github.com/holdfast/holdfast/job"
)

// A plain template consists of literal text and of actions that only print a field, such as {{.input.text}}.
// Most prompts are plain. They are rendered without text/template, whose calls by reflection cost several times as much.

// plainTemplate is a plain template. It has no segments if the template is not plain.
type plainTemplate struct {
	segments   []plainSegment
	printValue func(any) string
}

// plainSegment is either literal text, or the keys that select a value from the scope.
type plainSegment struct {
	literal *parse.TextNode
	keys    []any
}

// findFieldActions returns the keys of each of nodes that only prints a field. It must precede the rewriting of nodes.
func findFieldActions(nodes []parse.Node) map[parse.Node][]any {
	keysByNode := map[parse.Node][]any{}
	for _, node := range nodes {
		action, ok := node.(*parse.ActionNode)
		if !ok || len(action.Pipe.Decl) > 0 || len(action.Pipe.Cmds) != 1 || len(action.Pipe.Cmds[0].Args) != 1 {
			continue
		}
		if field, ok := action.Pipe.Cmds[0].Args[0].(*parse.FieldNode); ok {
			for _, name := range field.Ident {
				keysByNode[node] = append(keysByNode[node], name)
			}
		}
	}
	return keysByNode
}

// listPlainSegments returns the segments of nodes, or nil unless each is literal text or is in keysByNode.
func listPlainSegments(nodes []parse.Node, keysByNode map[parse.Node][]any) []plainSegment {
	segments := make([]plainSegment, len(nodes))
	for i, node := range nodes {
		literal, _ := node.(*parse.TextNode)
		segments[i] = plainSegment{literal: literal, keys: keysByNode[node]}
		if literal == nil && segments[i].keys == nil {
			return nil
		}
	}
	return segments
}

// renderText reports false if the template is not plain or fails. text/template must then execute it, which explains a failure.
func (p plainTemplate) renderText(scope *Scope) (text string, ok bool) {
	parts := make([]string, len(p.segments))
	byteCount := 0
	for i, segment := range p.segments {
		if segment.literal != nil {
			parts[i] = string(segment.literal.Text)
		} else {
			value, err := getRequired("", scope.getRoot(), segment.keys...)
			if err != nil {
				return "", false
			}
			parts[i] = p.printValue(value)
		}

		byteCount += len(parts[i])
		if byteCount > job.MaxBody {
			return "", false
		}
	}
	return strings.Join(parts, ""), len(parts) > 0
}
