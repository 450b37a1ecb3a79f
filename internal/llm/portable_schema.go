package llm

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	maxPortableBytes      = 8 << 10
	maxPortableProperties = 100
	maxPortableDepth      = 5
)

// IsPortableSchema reports whether source uses only the subset of JSON Schema that both providers can enforce.
func IsPortableSchema(source json.RawMessage) bool {
	if len(source) > maxPortableBytes {
		return false
	}
	root := gjson.ParseBytes(source)
	propertyCount := 0
	return root.Get("type").Str == "object" && isPortableNode(root, 0, &propertyCount) && propertyCount <= maxPortableProperties
}

// isPortableNode checks node and its subschemas, and adds their properties to propertyCount. Four enum values count as one.
func isPortableNode(node gjson.Result, depth int, propertyCount *int) bool {
	members := node.Map()
	allowedKeywords := []string{"type", "title", "description"}
	var children []gjson.Result
	switch members["type"].Str {
	case "object":
		allowedKeywords = append(allowedKeywords, "properties", "required", "additionalProperties")
		var required []string
		_ = jsonx.Unmarshal([]byte(members["required"].Raw), &required)
		slices.Sort(required)
		properties := members["properties"].Map()
		children = slices.Collect(maps.Values(properties))
		*propertyCount += len(properties)
		requiresAll := slices.Equal(required, slices.Sorted(maps.Keys(properties)))
		if members["additionalProperties"].Raw != "false" || len(properties) == 0 || !requiresAll {
			return false
		}
	case "array":
		allowedKeywords = append(allowedKeywords, "items")
		children = []gjson.Result{members["items"]}
	case "string":
		allowedKeywords = append(allowedKeywords, "enum")
		values := members["enum"].Array()
		hasNonString := slices.ContainsFunc(values, func(value gjson.Result) bool { return value.Type != gjson.String })
		if len(values) > maxPortableProperties || hasNonString {
			return false
		}
		*propertyCount += len(values) / 4
	case "number", "integer", "boolean":
	default:
		return false
	}

	for keyword, value := range members {
		// Providers reject escape sequences in the names and values that become literals of their grammar.
		hasEscape := (keyword == "enum" || keyword == "required") && strings.Contains(value.Raw, `\`)
		if hasEscape || !slices.Contains(allowedKeywords, keyword) {
			return false
		}
	}

	if depth > maxPortableDepth {
		return false
	}
	for _, child := range children {
		if !isPortableNode(child, depth+1, propertyCount) {
			return false
		}
	}
	return true
}
