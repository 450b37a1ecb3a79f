package llm

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// withholdFields deletes the fields of a request that are not request parameters, and returns their names.
// It keeps those that the configuration names, for which isConfigured returns true.
func withholdFields(fields Fields, isConfigured func(name string) bool) (withheld []string) {
	for name := range fields {
		if !isParameter(name, fields) && !isConfigured(name) {
			withheld = append(withheld, name)
		}
	}
	for _, name := range withheld {
		delete(fields, name)
	}
	return withheld
}

// withholdMessageMembers deletes the members of a message and of its content parts that no API defines, and returns their paths.
func withholdMessageMembers(message Fields) (withheld []string) {
	for name := range message {
		if !isMessageMember(name, message) {
			delete(message, name)
			withheld = append(withheld, "messages[]."+name)
		}
	}

	content := message["content"]
	if len(content) == 0 || content[0] != '[' {
		return withheld
	}
	parts := gjson.ParseBytes(content).Array()
	encodedParts := make([]string, len(parts))
	messageMemberCount := len(withheld)
	for i, part := range parts {
		var withheldFromPart []string
		encodedParts[i], withheldFromPart = withholdPartMembers(part)
		withheld = append(withheld, withheldFromPart...)
	}
	if len(withheld) > messageMemberCount {
		message["content"] = json.RawMessage("[" + strings.Join(encodedParts, ",") + "]")
	}
	return withheld
}

func withholdPartMembers(part gjson.Result) (encodedPart string, withheld []string) {
	partType := part.Get("type").Str
	var members []string
	for name, value := range part.ForEach {
		if isPartMember(name.Str, partType) {
			members = append(members, name.Raw, ":", value.Raw, ",")
		} else {
			withheld = append(withheld, "messages[].content[]."+name.Str)
		}
	}
	if withheld == nil {
		return part.Raw, nil
	}
	return "{" + strings.Join(members[:len(members)-1], "") + "}", withheld // The "type" member is always kept.
}

// ListWithheld returns the paths of the fields of input that are not sent to a model, or nil if input is not a chat request.
func ListWithheld(input json.RawMessage, isConfigured func(name string) bool) []string {
	var fields Fields
	var messages []Fields
	if jsonx.Unmarshal(input, &fields) != nil || jsonx.Unmarshal(fields["messages"], &messages) != nil {
		return nil
	}
	withheld := withholdFields(fields, isConfigured)
	for _, message := range messages {
		withheld = append(withheld, withholdMessageMembers(message)...)
	}
	return withheld
}

// FormatPaths returns the distinct paths, sorted and quoted, with a count in place of those after the tenth.
func FormatPaths(paths []string) string {
	const maxListed, maxPathBytes = 10, 60
	distinct := slices.Compact(slices.Sorted(slices.Values(paths)))
	var items []string
	for _, path := range distinct[:min(len(distinct), maxListed)] {
		if len(path) > maxPathBytes { // Truncating it could leave part of a secret that cannot be redacted.
			path = "…"
		}
		items = append(items, string(jsonx.String(path)))
	}
	if len(distinct) > maxListed {
		items = append(items, fmt.Sprintf("and %d more", len(distinct)-maxListed))
	}
	return strings.Join(items, ", ")
}
