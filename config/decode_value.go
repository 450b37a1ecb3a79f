package config

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// decodeScalar returns the text of value with its variables expanded. If ok is false, it has recorded an error.
func (d *decoder) decodeScalar(value entry, mode expansionMode) (text string, ok bool) {
	switch value.kind {
	case kindNull:
		d.addErrorf(value, "%s has no value", value.key)
	case kindList, kindMap:
		d.addErrorf(value, "%s must be a single value, not %s", value.key, value.kind)
	default:
		text, err := d.expander.expandScalar(value.key, value.text, mode)
		if err == nil {
			return text, true
		}
		d.addErrorf(value, "%s: %v", value.key, err)
	}
	return "", false
}

func (d *decoder) decodeString(value entry) string {
	text, _ := d.decodeScalar(value, expandAsText)
	return text
}

func (d *decoder) decodeTemplate(value entry) string {
	text, _ := d.decodeScalar(value, expandAsTemplate)
	return text
}

// decodePath resolves a relative path against the directory of the configuration file.
func (d *decoder) decodePath(value entry) string {
	return d.expander.resolvePath(d.decodeString(value))
}

func (d *decoder) decodeBool(value entry) bool {
	text, ok := d.decodeScalar(value, expandAsText)
	if !ok {
		return false
	}
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
		return false
	}
	d.addErrorf(value, "%s must be true or false, got %s", value.key, quoteValue(text))
	return false
}

func (d *decoder) decodeFloat(value entry) float64 {
	text, ok := d.decodeScalar(value, expandAsText)
	number, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if ok && err != nil {
		d.addErrorf(value, "%s must be a number such as 2.50, got %s", value.key, quoteValue(text))
	}
	return number
}

// decodeStringList also accepts a single value, as a list of one.
func (d *decoder) decodeStringList(value entry, decodeItem func(entry) string) []string {
	items := []entry{value}
	if value.kind == kindList || value.kind == kindNull {
		items = d.getChildren(value, kindList)
	}
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = decodeItem(item)
	}
	return list
}

// decodeCountAllowingZero decodes an integer whose zero is not its default.
func (d *decoder) decodeCountAllowingZero(value entry) *int {
	text, ok := d.decodeScalar(value, expandAsText)
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if ok && err != nil {
		d.addErrorf(value, "%s must be a whole number, got %s", value.key, quoteValue(text))
	}
	return &count
}

// decodeCount decodes an integer. It rejects zero, because zero in a Config means the default.
func (d *decoder) decodeCount(value entry) int {
	text, ok := d.decodeScalar(value, expandAsText)
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if ok && (err != nil || count == 0) {
		d.addErrorf(value, "%s must be a whole number of at least 1, got %s", value.key, quoteValue(text))
	}
	return count
}

// decodeDuration rejects zero, because zero in a Config means the default.
func (d *decoder) decodeDuration(value entry) time.Duration {
	duration := d.decodeDurationAllowingZero(value)
	if duration == nil {
		return 0
	}
	if *duration == 0 {
		d.addErrorf(value, "%s must be above zero; omit it for the default", value.key)
	}
	return *duration
}

// decodeDurationAllowingZero returns nil after an error.
func (d *decoder) decodeDurationAllowingZero(value entry) *time.Duration {
	text, ok := d.decodeScalar(value, expandAsText)
	if !ok {
		return nil
	}
	duration, err := job.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		d.addErrorf(value, "%s: %s %v", value.key, quoteValue(text), err)
		return nil
	}
	return &duration
}

// decodeTemplateJSON converts value to JSON in which every string is a template.
func (d *decoder) decodeTemplateJSON(value entry) json.RawMessage {
	if value.kind == kindNull {
		d.addErrorf(value, "%s has no value", value.key)
	}
	return d.appendJSON(nil, value, d.decodeTemplate)
}

// decodeLiteralJSON converts value to JSON in which no string is a template.
func (d *decoder) decodeLiteralJSON(value entry) json.RawMessage {
	return d.appendJSON(nil, value, d.decodeString)
}

// getUnexpandedText is a string decoder for appendJSON that expands no variables.
func getUnexpandedText(value entry) string { return value.text }

// appendJSON appends value to encoded as JSON, and uses decodeString for each string. Numbers keep their digits.
func (d *decoder) appendJSON(encoded []byte, value entry, decodeString func(entry) string) []byte {
	if len(encoded) > job.MaxBody { // Validation rejects this size, so the rest is not needed.
		return encoded
	}

	switch value.kind {
	case kindString:
		return append(encoded, jsonx.String(decodeString(value))...)
	case kindNumber:
		if !jsonNumberPattern.MatchString(value.text) {
			d.addErrorf(value, "%s is not a number in JSON syntax: write it in plain digits, or put quotes around it if it is text", value.key)
		}
		return append(encoded, value.text...)
	case kindBool:
		return append(encoded, strings.ToLower(value.text)...)
	case kindList:
		encoded = d.appendJSONChildren(append(encoded, '['), value, decodeString)
		return append(encoded, ']')
	case kindMap:
		encoded = d.appendJSONChildren(append(encoded, '{'), value, decodeString)
		return append(encoded, '}')
	default:
		return append(encoded, "null"...)
	}
}

// appendJSONChildren appends the items of a list or the members of a map, without the brackets.
func (d *decoder) appendJSONChildren(encoded []byte, parent entry, decodeString func(entry) string) []byte {
	for i, child := range d.getChildren(parent, parent.kind) {
		if i > 0 {
			encoded = append(encoded, ',')
		}
		if parent.kind == kindMap {
			encoded = append(encoded, jsonx.String(child.key)...)
			encoded = append(encoded, ':')
		}
		encoded = d.appendJSON(encoded, child, decodeString)
	}
	return encoded
}
