package tmpl

import (
	"fmt"
	"slices"
	"strconv"
	"text/template/parse"

	"github.com/holdfast/holdfast/internal/suggest"
)

// These name the functions that a rewritten tree calls. They are registered after parsing, so no template can call them.
const (
	getFuncName         = "_get"
	getOptionalFuncName = "_maybe"
	rangeFuncName       = "_each"
	printFuncName       = "_print"
)

// rewriter modifies a parse tree so that every field read, range and printed value calls one of this package's
// functions. For example, {{.input.a}} becomes {{_get "" . "input" "a" | _print}}.
type rewriter struct {
	// stepNames collects the steps that the tree reads, and literalNodes its literal text.
	stepNames    []string
	literalNodes []*parse.TextNode
	// err is set if the tree reads a field of the scope that does not exist.
	err error
}

// nodeContext is what the ancestors of a node determine about it.
type nodeContext struct {
	// dotIsScope and dollarIsScope say whether . and $ refer to the whole scope.
	dotIsScope, dollarIsScope bool
	// isOptional is true within the arguments of the functions optional and default.
	isOptional bool
}

func (r *rewriter) rewriteList(list *parse.ListNode, outer nodeContext) {
	if list == nil {
		return
	}
	list.Nodes = mergeLiteralText(list.Nodes)

	withNewDot := nodeContext{dollarIsScope: outer.dollarIsScope}
	for _, node := range list.Nodes {
		switch node := node.(type) {
		case *parse.TextNode:
			r.literalNodes = append(r.literalNodes, node)
		case *parse.ActionNode:
			r.rewritePipe(node.Pipe, outer)
			if len(node.Pipe.Decl) == 0 { // An action that declares a variable prints nothing.
				node.Pipe.Cmds = append(node.Pipe.Cmds, newCallNode(node.Pos, printFuncName))
			}
		case *parse.IfNode:
			r.rewriteBranch(&node.BranchNode, outer, outer)
		case *parse.WithNode:
			r.rewriteBranch(&node.BranchNode, outer, withNewDot)
		case *parse.RangeNode:
			r.rewriteBranch(&node.BranchNode, outer, withNewDot)
			node.Pipe.Cmds = append(node.Pipe.Cmds, newCallNode(node.Pos, rangeFuncName))
		case *parse.TemplateNode:
			r.rewritePipe(node.Pipe, outer)
		}
	}
}

// mergeLiteralText converts each escapedBrace action in nodes to literal text, and merges adjacent text nodes.
func mergeLiteralText(nodes []parse.Node) []parse.Node {
	var merged []parse.Node
	var previousText *parse.TextNode
	for _, node := range nodes {
		if node.Type() == parse.NodeAction && node.String() == escapedBrace {
			node = &parse.TextNode{NodeType: parse.NodeText, Pos: node.Position(), Text: []byte("{")}
		}

		text, isText := node.(*parse.TextNode)
		if isText && previousText != nil {
			previousText.Text = append(previousText.Text, text.Text...)
			continue
		}
		merged = append(merged, node)
		previousText = text
	}
	return merged
}

// rewriteBranch rewrites an if, with or range. inner is the context of its body, and outer that of its other parts.
func (r *rewriter) rewriteBranch(branch *parse.BranchNode, outer, inner nodeContext) {
	r.rewritePipe(branch.Pipe, outer)
	r.rewriteList(branch.List, inner)
	r.rewriteList(branch.ElseList, outer)
}

func (r *rewriter) rewritePipe(pipe *parse.PipeNode, context nodeContext) {
	if pipe == nil {
		return
	}

	// The commands are visited from last to first, because each one's result is an argument of the next.
	for _, command := range slices.Backward(pipe.Cmds) {
		var funcName string
		if identifier, ok := command.Args[0].(*parse.IdentifierNode); ok {
			funcName = identifier.Ident
		}
		if funcName == "optional" || funcName == "default" {
			context.isOptional = true
		}

		if funcName == "index" && len(command.Args) > 1 {
			command.Args = r.rewriteRead(command.Args[1], command.Args[2:], context).Args
			continue
		}
		for i, argument := range command.Args {
			command.Args[i] = r.rewriteOperand(argument, context)
		}
	}
}

// rewriteOperand returns the node that replaces operand.
func (r *rewriter) rewriteOperand(operand parse.Node, context nodeContext) parse.Node {
	switch node := operand.(type) {
	case *parse.PipeNode:
		r.rewritePipe(node, context)
	case *parse.DotNode, *parse.FieldNode, *parse.VariableNode, *parse.ChainNode:
		read := r.rewriteRead(node, nil, context)
		return &parse.PipeNode{NodeType: parse.NodePipe, Pos: node.Position(), Cmds: []*parse.CommandNode{read}}
	}
	return operand
}

// rewriteRead returns a call of getRequired or getOptional that evaluates operand and then follows indexKeys,
// the further arguments of the function index.
func (r *rewriter) rewriteRead(operand parse.Node, indexKeys []parse.Node, context nodeContext) *parse.CommandNode {
	position := operand.Position()
	base := operand
	var basePath string
	var fieldNames []string
	var isBaseScope bool
	switch node := operand.(type) {
	case *parse.DotNode:
		isBaseScope = context.dotIsScope
	case *parse.FieldNode:
		base = &parse.DotNode{Pos: position}
		fieldNames = node.Ident
		isBaseScope = context.dotIsScope
	case *parse.VariableNode:
		basePath = node.Ident[0]
		fieldNames = node.Ident[1:]
		isBaseScope = basePath == "$" && context.dollarIsScope
		node.Ident = node.Ident[:1]
	case *parse.ChainNode:
		base = r.rewriteOperand(node.Node, context)
		fieldNames = node.Field
	default:
		base = r.rewriteOperand(node, context)
	}

	var keys []parse.Node
	for _, name := range fieldNames {
		keys = append(keys, newStringNode(position, name))
	}
	for _, key := range indexKeys {
		keys = append(keys, r.rewriteOperand(key, context))
	}
	if isBaseScope {
		r.recordScopeRead(keys)
	}

	funcName := getFuncName
	if context.isOptional {
		funcName = getOptionalFuncName
	}
	arguments := append([]parse.Node{newStringNode(position, basePath), base}, keys...)
	return newCallNode(position, funcName, arguments...)
}

// recordScopeRead adds the step that keys select from the scope to r.stepNames, or sets r.err if the first key is invalid.
func (r *rewriter) recordScopeRead(keys []parse.Node) {
	fieldName := getConstantKey(keys, 0)
	switch fieldName {
	case "input":
	case "steps":
		r.stepNames = append(r.stepNames, getConstantKey(keys, 1))
	case AllSteps:
		r.stepNames = append(r.stepNames, AllSteps)
	default:
		hint := suggest.Nearest("."+fieldName, []string{".input", ".steps"})
		if hint == "" {
			hint = fmt.Sprintf(" (did you mean %q?)", ".input."+fieldName)
		}
		r.err = fmt.Errorf("a template can read .input and .steps, but not .%s%s", fieldName, hint)
	}
}

// getConstantKey returns keys[index] if it is a string constant. It returns AllSteps if that key is absent or computed.
func getConstantKey(keys []parse.Node, index int) string {
	if index < len(keys) {
		if constant, ok := keys[index].(*parse.StringNode); ok {
			return constant.Text
		}
	}
	return AllSteps
}

func newCallNode(position parse.Pos, funcName string, arguments ...parse.Node) *parse.CommandNode {
	function := parse.NewIdentifier(funcName).SetPos(position)
	return &parse.CommandNode{NodeType: parse.NodeCommand, Pos: position, Args: append([]parse.Node{function}, arguments...)}
}

func newStringNode(position parse.Pos, text string) parse.Node {
	return &parse.StringNode{NodeType: parse.NodeString, Pos: position, Quoted: strconv.Quote(text), Text: text}
}
