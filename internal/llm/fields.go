package llm

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// Fields is a JSON object whose values stay encoded, so that a long text is copied and never decoded.
type Fields map[string]json.RawMessage

// Encode returns the object with its members sorted by name, because idempotency keys depend on the bytes.
// It omits members whose value has no bytes.
func (f Fields) Encode() json.RawMessage {
	size := len("{}")
	for name, value := range f {
		size += len(name) + len(value) + len(`"":,`)
	}

	encoded := append(make([]byte, 0, size), '{')
	for _, name := range slices.Sorted(maps.Keys(f)) {
		if len(f[name]) == 0 {
			continue
		}
		if len(encoded) > 1 {
			encoded = append(encoded, ',')
		}
		encoded = append(encoded, jsonx.String(name)...)
		encoded = append(encoded, ':')
		encoded = append(encoded, f[name]...)
	}
	return append(encoded, '}')
}

// Remove deletes the member name and returns its value, or nil if there is none.
func (f Fields) Remove(name string) json.RawMessage {
	value := f[name]
	delete(f, name)
	return value
}

// EncodeList returns the JSON array of items.
func EncodeList(items ...json.RawMessage) json.RawMessage {
	size := len("[]")
	for _, item := range items {
		size += len(item) + len(",")
	}

	encoded := append(make([]byte, 0, size), '[')
	for i, item := range items {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		encoded = append(encoded, item...)
	}
	return append(encoded, ']')
}

// IsString reports whether value is a JSON string.
func IsString(value json.RawMessage) bool { return len(value) > 0 && value[0] == '"' }

// Null is the JSON null. It must not be modified.
var Null = json.RawMessage("null")

// IsNull reports whether value is absent or the JSON null.
func IsNull(value json.RawMessage) bool { return len(value) == 0 || string(value) == "null" }

// IsJSONObject reports whether text is a valid JSON object.
func IsJSONObject(text string) bool {
	value, err := job.CompactJSON([]byte(text))
	return err == nil && value[0] == '{'
}

// DecodeString returns the text of a JSON string, or "" for any other value.
func DecodeString(value json.RawMessage) string {
	var text string
	_ = jsonx.Unmarshal(value, &text)
	return text
}

// IsBlank reports whether the JSON string value contains only white space.
// To avoid decoding a long text, it first looks in the first 64 bytes for a character that no escape sequence contains.
func IsBlank(value json.RawMessage) bool {
	isNeverInEscape := func(r rune) bool { return r >= 'g' && r <= 'm' || r >= 'G' && r <= 'Z' || r == 'o' || r == 's' }
	if bytes.ContainsFunc(value[:min(len(value), 64)], isNeverInEscape) {
		return false
	}
	return strings.TrimSpace(DecodeString(value)) == ""
}

// ParseFields returns the members of a JSON object, or nil for any other value.
func ParseFields(value json.RawMessage) Fields {
	var fields Fields
	if jsonx.Unmarshal(value, &fields) != nil {
		return nil
	}
	return fields
}

// ParseObjects returns the items of a JSON array of objects. A null or absent value has none.
func ParseObjects(value json.RawMessage) (objects []Fields, ok bool) {
	if IsNull(value) {
		return nil, true
	}
	err := jsonx.Unmarshal(value, &objects)
	return objects, err == nil && !slices.ContainsFunc(objects, func(object Fields) bool { return object == nil })
}

// EncodeObjects returns the JSON array of objects.
func EncodeObjects(objects []Fields) json.RawMessage {
	items := make([]json.RawMessage, len(objects))
	for i, object := range objects {
		items[i] = object.Encode()
	}
	return EncodeList(items...)
}

// GetString returns the text of the member name, or "" if that is not a string.
func (f Fields) GetString(name string) string { return gjson.ParseBytes(f[name]).Str }

// RemoveNulls deletes the members that are null, and returns f.
func (f Fields) RemoveNulls() Fields {
	maps.DeleteFunc(f, func(_ string, value json.RawMessage) bool { return IsNull(value) })
	return f
}

// MoveMembers deletes those of names that f has, and returns them.
func (f Fields) MoveMembers(names ...string) Fields {
	moved := Fields{}
	for _, name := range names {
		if value := f.Remove(name); value != nil {
			moved[name] = value
		}
	}
	return moved
}

// CollectOtherMembers returns the members of object that are not among knownNames, and are neither null nor an empty list.
// It returns nil if there are none.
func CollectOtherMembers(object gjson.Result, knownNames ...string) (others Fields) {
	if !object.IsObject() {
		return nil
	}
	for name, value := range object.ForEach {
		if value.Type == gjson.Null || value.Raw == "[]" || slices.Contains(knownNames, name.Str) {
			continue
		}
		if others == nil {
			others = Fields{}
		}
		others[name.Str] = json.RawMessage(value.Raw)
	}
	return others
}

// EncodeInteger returns number as JSON.
func EncodeInteger[T int | int64](number T) json.RawMessage {
	return strconv.AppendInt(nil, int64(number), 10)
}
