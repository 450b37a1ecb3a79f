package openai

import (
	"bytes"
	"encoding/json"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/llm"
)

// isPromptTruncated reports whether readTokens, the input count that a server reported, is far below what any
// tokenizer needs for the messages of chat. Ollama truncates a prompt that exceeds its context, and reports no error.
func isPromptTruncated(chat *llm.Chat, readTokens int64) bool {
	var minimumTokens float64
	chat.VisitTexts(func(text json.RawMessage) {
		if llm.IsString(text) {
			minimumTokens += estimateMinimumTokens(llm.DecodeString(text))
			return
		}
		// A chat template omits the ids and member names of tool calls, so only their words count.
		minimumTokens += float64(bytes.Count(text, []byte(" ")))
	})
	const smallestContextTokens = 512
	return readTokens > 0 && minimumTokens > smallestContextTokens && float64(readTokens) < minimumTokens*0.9
}

// estimateMinimumTokens counts a token for each word or number, and a fraction for each character of a script without spaces.
// The fractions are below those of the tokenizers that suit each script best.
func estimateMinimumTokens(text string) (tokens float64) {
	const longestTokenRunes = 16
	wordRunes := 0
	for _, r := range text {
		if fraction := getTokensPerRune(r); fraction > 0 {
			tokens += fraction
			wordRunes = 0
			continue
		}
		switch {
		case unicode.IsLetter(r), unicode.IsDigit(r):
			if wordRunes%longestTokenRunes == 0 {
				tokens++
			}
			wordRunes++
		case r != '\'' && r != '’' && !unicode.IsMark(r):
			wordRunes = 0
		}
	}
	return tokens
}

// getTokensPerRune returns the minimum token count of r, or 0 if r belongs to a script that is counted by words.
func getTokensPerRune(r rune) float64 {
	switch {
	case r < utf8.RuneSelf:
		return 0
	case unicode.Is(unicode.Han, r):
		return 0.4
	case unicode.In(r, unicode.Hiragana, unicode.Katakana, unicode.Hangul), r == 'ー':
		return 0.25
	case unicode.In(r, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.Tibetan):
		return 0.15
	}
	return 0
}
