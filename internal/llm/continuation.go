package llm

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// A continuation is a call that completes an answer whose beginning a client has already received. The model is asked to
// repeat the last words first, because it would otherwise lose a space or a part of a word at the joint.

const (
	// anchorBytes is about how much of the end of the sent text a model is asked to repeat.
	anchorBytes = 40
	// minOverlapBytes is the length from which an overlap is a repetition even if it does not start at a word.
	minOverlapBytes = 12
	// minRestartBytes is how much of the beginning of the sent text a reply must repeat to be a different answer.
	minRestartBytes = 24
	// anchorWindowBytes is how much of a reply is searched for an anchor that follows an introduction or a quotation mark.
	anchorWindowBytes = 128
	// minContinuationTokens is the smallest token limit that every provider accepts.
	minContinuationTokens = 16
)

// appendContinuationMessages asks the model for what follows c.sentText, within what remains of the user's token limit.
func (c *Chat) appendContinuationMessages() {
	instruction := "Your answer was interrupted by a network error. Continue it, including any tool calls that you were going to make. " +
		"Do not start again, and do not mention the interruption. Begin by repeating exactly its last words, which are:\n" +
		getAnchor(c.sentText)
	c.Messages = append(c.Messages, NewMessage("assistant", jsonx.String(c.sentText)), NewMessage("user", jsonx.String(instruction)))

	limit := c.GetUserLimit()
	remainingTokens := min(max(limit-int64(EstimateTextTokens(len(c.sentText)-anchorBytes)), minContinuationTokens), limit)
	for _, name := range []string{MaxTokens, MaxCompletionTokens} {
		if c.Params[name] != nil {
			c.Params[name] = EncodeInteger(remainingTokens)
		}
	}
}

// IsContinuation reports whether the request completes an answer that has been partly sent.
func (c *Chat) IsContinuation() bool { return c.sentText != "" }

// getAnchor returns the end of sentText, from the start of a word if there is one within anchorBytes.
func getAnchor(sentText string) string {
	if len(sentText) <= anchorBytes {
		return sentText
	}
	anchor := strings.ToValidUTF8(sentText[len(sentText)-anchorBytes:], "")
	spaceIndex := strings.IndexFunc(anchor, unicode.IsSpace)
	if spaceIndex < 0 || len(anchor)-spaceIndex <= minOverlapBytes {
		return anchor
	}
	return strings.TrimLeftFunc(anchor[spaceIndex:], unicode.IsSpace)
}

// measureRepetition returns how many bytes at the start of reply repeat the end of sentText.
// isContinuation is false if reply is another answer.
func measureRepetition(sentText, reply string) (repeatedLength int, isContinuation bool) {
	trimmedReply := strings.TrimLeftFunc(reply, unicode.IsSpace)
	spaceLength := len(reply) - len(trimmedReply)
	trimmedSent := strings.TrimSpace(sentText)

	overlapLength := measureOverlap(sentText, trimmedReply)
	if isRepetition(sentText, overlapLength) {
		return spaceLength + overlapLength, true
	}
	// A model does not end its reply with white space, and may use another kind than it did before.
	overlapLength = measureOverlap(trimmedSent, trimmedReply)
	if isRepetition(trimmedSent, overlapLength) {
		return spaceLength + overlapLength, true
	}

	anchor := strings.TrimSpace(getAnchor(sentText))
	anchorIndex := strings.Index(reply[:min(len(reply), anchorWindowBytes)], anchor)
	if anchorIndex >= 0 && len(anchor) >= minOverlapBytes {
		return anchorIndex + len(anchor), true
	}
	return 0, !isRestart(sentText, reply)
}

// isRestart reports whether reply, which does not repeat the end of sentText, is another answer: it begins like sentText,
// or with a capital letter that cannot follow it.
func isRestart(sentText, reply string) bool {
	trimmedSent := strings.TrimSpace(sentText)
	if len(trimmedSent) > minRestartBytes && strings.HasPrefix(strings.TrimSpace(reply), trimmedSent[:minRestartBytes]) {
		return true
	}
	firstRune, _ := utf8.DecodeRuneInString(reply)
	return unicode.IsUpper(firstRune) && !strings.HasSuffix(sentText, "\n") && !strings.HasSuffix(sentText, ". ")
}

// isRepetition reports whether the last overlapLength bytes of sentText are too specific to follow it again by chance.
func isRepetition(sentText string, overlapLength int) bool {
	const minWordBytes = 4
	preceding := sentText[:len(sentText)-overlapLength]
	previousRune, _ := utf8.DecodeLastRuneInString(preceding)
	isWord := overlapLength >= minWordBytes && unicode.IsSpace(previousRune) && strings.ContainsFunc(sentText[len(preceding):], unicode.IsLetter)
	return overlapLength >= minOverlapBytes || isWord || overlapLength > 0 && preceding == ""
}

// measureOverlap returns the length of the longest suffix of first that is a prefix of second.
func measureOverlap(first, second string) int {
	for length := min(len(first), len(second)); length > 0; length-- {
		if strings.HasSuffix(first, second[:length]) {
			return length
		}
	}
	return 0
}
