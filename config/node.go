package config

import "slices"

// nodeKind is the type of a YAML value. Its text completes the message "KEY must be …".
type nodeKind string

const (
	kindNull   nodeKind = "empty"
	kindString nodeKind = "text"
	kindNumber nodeKind = "a number"
	kindBool   nodeKind = "true or false"
	kindList   nodeKind = "a list"
	kindMap    nodeKind = "a map"
)

// node is a YAML value with its aliases and merge keys resolved.
type node struct {
	kind nodeKind
	line int
	// text is a scalar as it is written, without its quotes.
	text string
	// children are the items of a list or the members of a map.
	children []entry
	// valueCount counts the node and all its descendants.
	valueCount int
}

// entry is a member of a map, or an item of a list with its index as the key.
type entry struct {
	key string
	// line is the line of the key or item, which differs from node.line if the value is an alias or starts later.
	line int
	*node
}

func (n *node) findChild(key string) (child entry, ok bool) {
	index := slices.IndexFunc(n.children, func(candidate entry) bool { return candidate.key == key })
	if index < 0 {
		return entry{}, false
	}
	return n.children[index], true
}

// findLine returns the line of the value at path. It skips keys that the file does not have, because a short form
// such as "use: gpt" omits some levels of the path.
func (n *node) findLine(path []string) int {
	current := n
	line := n.line
	for _, key := range path {
		if child, ok := current.findChild(key); ok {
			current = child.node
			line = child.line
		}
	}
	return line
}

// lineError is an error message for one line of a file.
type lineError struct {
	line    int
	message string
}
