package schema

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/holdfast/holdfast/job"
)

// codeBlockDelimiter starts and ends a Markdown code block.
const codeBlockDelimiter = "```"

var (
	// codeBlockPattern captures the content of a code block, without its language tag.
	codeBlockPattern = regexp.MustCompile("(?is)```(?:json[5c]?)?[ \t]*\r?\n?(.*?)```")
	// reasoningPattern matches the <think> element with which some models start an answer.
	reasoningPattern = regexp.MustCompile(`(?s)^\s*<think>.*?</think>`)
)

// Extract returns the compact JSON value in a model's answer: either the whole of text, or the content of its only
// code block. Its error messages are phrased to follow "the answer is".
func Extract(text string) (json.RawMessage, error) {
	text = text[len(reasoningPattern.FindString(text)):]
	value, err := job.CompactOutput([]byte(text))
	if err == nil || !strings.Contains(text, codeBlockDelimiter) {
		return value, err
	}

	// The content extends to the last delimiter, because a string in the value may itself contain a code block.
	match := codeBlockPattern.FindStringSubmatchIndex(text)
	contentEnd := strings.LastIndex(text, codeBlockDelimiter)
	if match == nil || match[2] > contentEnd {
		return nil, err
	}
	contentStart := match[2]
	return job.CompactOutput([]byte(text[contentStart:contentEnd]))
}
