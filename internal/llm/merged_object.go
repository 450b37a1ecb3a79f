package llm

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// MalformedEventError is the Delta.ErrorBody for an event that is not JSON. Skipping it could drop a part of the answer.
const MalformedEventError = `{"error":{"message":"the stream has an event that is not valid JSON"}}`

// MergedObject assembles a JSON object from the deltas of a stream: strings and lists are concatenated,
// and any other value replaces the previous one. The zero value is an empty object.
type MergedObject struct{ members []*mergedMember }

// mergedMember has one of its values set.
type mergedMember struct {
	name   string
	text   []byte
	items  []json.RawMessage
	object *MergedObject
	other  json.RawMessage
}

func (o *MergedObject) ensureMember(name string) *mergedMember {
	index := slices.IndexFunc(o.members, func(member *mergedMember) bool { return member.name == name })
	if index >= 0 {
		return o.members[index]
	}
	member := &mergedMember{name: name}
	o.members = append(o.members, member)
	return member
}

// MergeMember adds a delta of the member name, and returns the number of bytes that it has added.
func (o *MergedObject) MergeMember(name string, value gjson.Result) (byteCount int) {
	if value.Type == gjson.Null {
		return 0
	}
	member := o.ensureMember(name)
	switch {
	case value.Type == gjson.String:
		member.text = append(member.text, value.Str...)
		return len(value.Str)
	case value.IsArray():
		member.other = json.RawMessage("[]")
		for _, item := range value.Array() {
			member.items = append(member.items, json.RawMessage(item.Raw))
		}
		return len(value.Raw) - len("[]")
	}
	member.other = json.RawMessage(value.Raw)
	return len(value.Raw)
}

// GetObject returns the member name, whose own members are merged.
func (o *MergedObject) GetObject(name string) *MergedObject {
	member := o.ensureMember(name)
	if member.object == nil {
		member.object = &MergedObject{}
	}
	return member.object
}

// BuildFields returns the members other than omittedNames.
func (o *MergedObject) BuildFields(omittedNames ...string) Fields {
	fields := make(Fields, len(o.members))
	for _, member := range o.members {
		switch {
		case slices.Contains(omittedNames, member.name):
		case member.object != nil:
			fields[member.name] = member.object.BuildFields().Encode()
		case member.items != nil:
			fields[member.name] = EncodeList(member.items...)
		case member.other != nil:
			fields[member.name] = member.other
		default:
			fields[member.name] = jsonx.String(string(member.text))
		}
	}
	return fields
}
