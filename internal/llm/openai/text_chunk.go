package openai

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/llm"
)

// textChunkPattern is a chunk that only adds text, without that text. Nearly every chunk of a stream differs from
// the previous one in nothing else, and comparing it with the pattern is several times faster than parsing it.
type textChunkPattern struct {
	// prefix precedes the text's JSON string, and suffix follows it. The zero pattern matches nothing.
	prefix, suffix string
	// hasPadding means that suffix is followed by OpenAI's random padding, a JSON string, and the end of the chunk.
	hasPadding bool
}

// newTextChunkPattern returns the pattern of the valid chunk data, which has been decoded as delta.
func newTextChunkPattern(data string, delta llm.Delta) textChunkPattern {
	if delta.Text == "" || delta.ByteCount != len(delta.Text) {
		return textChunkPattern{}
	}
	content := gjson.Get(data, "choices.0.delta.content")
	if content.Str != delta.Text || content.Index == 0 {
		return textChunkPattern{}
	}

	const paddingMember = `"obfuscation":`
	pattern := textChunkPattern{prefix: data[:content.Index], suffix: data[content.Index+len(content.Raw):]}
	if paddingIndex := strings.LastIndex(pattern.suffix, paddingMember); paddingIndex >= 0 {
		pattern.suffix = pattern.suffix[:paddingIndex+len(paddingMember)]
		pattern.hasPadding = true
	}
	return pattern
}

// matchChunk returns the text of the chunk data, if that has the pattern.
func (p textChunkPattern) matchChunk(data string) (text string, isMatch bool) {
	remaining, hasPrefix := strings.CutPrefix(data, p.prefix)
	if p.prefix == "" || !hasPrefix {
		return "", false
	}
	text, remaining, isString := cutString(remaining)
	remaining, hasSuffix := strings.CutPrefix(remaining, p.suffix)
	if !p.hasPadding {
		return text, isString && hasSuffix && remaining == ""
	}
	_, remaining, isPadded := cutString(remaining)
	return text, isString && hasSuffix && isPadded && remaining == "}"
}

// cutString decodes the JSON string at the start of encoded.
func cutString(encoded string) (text, remaining string, isString bool) {
	if !strings.HasPrefix(encoded, `"`) {
		return "", "", false
	}
	value := gjson.Parse(encoded)
	return value.Str, encoded[len(value.Raw):], gjson.Valid(value.Raw)
}
