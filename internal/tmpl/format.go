package tmpl

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/internal/jsonx"
)

func (o *object) String() string { return toJSON(o) }
func (a *array) String() string  { return toJSON(a) }
func (n number) String() string  { return string(n[:cap(n)]) }

// Format implements fmt.Formatter, so that the numeric verbs of printf work on a number.
func (n number) Format(state fmt.State, verb rune) {
	var value any = n.String()
	switch verb {
	case 'd', 'x', 'X', 'o', 'b':
		value, _ = parseBigFloat(n.String()).Int(nil)
	case 'e', 'E', 'f', 'F', 'g', 'G':
		value, _ = strconv.ParseFloat(n.String(), 64) // A number that is out of range becomes ±Inf.
	}
	_, _ = fmt.Fprintf(state, fmt.FormatString(state, verb), value)
}

// toText returns value as an action prints it: a string without quotes, null as nothing, and any other value as JSON.
func toText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case nil, null, skipped:
		return ""
	default:
		return toJSON(value)
	}
}

func toJSON(value any) string { return string(appendJSON(nil, value)) }

// appendJSON appends the compact JSON of a template value to buffer.
func appendJSON(buffer []byte, value any) []byte {
	switch value := value.(type) {
	case nil, null, skipped:
		return append(buffer, "null"...)
	case string:
		return append(buffer, jsonx.String(value)...)
	case number:
		return append(buffer, value[:cap(value)]...)
	case *object:
		return appendObject(buffer, value)
	case *array:
		return appendArray(buffer, value)
	default:
		return fmt.Append(buffer, value)
	}
}

func appendObject(buffer []byte, value *object) []byte {
	if value != nil && value.raw != nil {
		return appendUnescaped(buffer, value.raw)
	}

	members := value.getMembers()
	buffer = append(buffer, '{')
	for _, name := range slices.Sorted(maps.Keys(members)) {
		buffer = appendJSON(buffer, name)
		buffer = append(buffer, ':')
		buffer = appendJSON(buffer, members[name])
		buffer = append(buffer, ',')
	}
	return append(bytes.TrimSuffix(buffer, []byte(",")), '}')
}

func appendArray(buffer []byte, value *array) []byte {
	if value != nil && value.raw != nil {
		return appendUnescaped(buffer, value.raw)
	}

	buffer = append(buffer, '[')
	for _, element := range value.getElements() {
		buffer = appendJSON(buffer, element)
		buffer = append(buffer, ',')
	}
	return append(bytes.TrimSuffix(buffer, []byte(",")), ']')
}

// appendUnescaped appends raw without the optional escapes that JSON encoders add, such as \u003c and \u00e9,
// because a model reads the result.
func appendUnescaped(buffer, raw []byte) []byte {
	buffer, _ = jsontext.AppendFormat(buffer, raw, lenientOptions...) // After an error, it has appended raw unchanged.
	return buffer
}
