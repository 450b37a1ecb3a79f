package jsapi

import (
	"fmt"
	"strconv"
	"strings"
)

// EscapeToken encodes any text as one token of a subject or of a KV key. A byte other than an ASCII letter,
// a digit, '_' or '-' becomes '=' and two hex digits. The empty string becomes "=".
func EscapeToken(text string) string {
	if text == "" {
		return "="
	}
	if !strings.ContainsFunc(text, needsEscape) {
		return text
	}

	escaped := make([]byte, 0, 3*len(text))
	for _, char := range []byte(text) {
		if needsEscape(rune(char)) {
			escaped = fmt.Appendf(escaped, "=%02X", char)
		} else {
			escaped = append(escaped, char)
		}
	}
	return string(escaped)
}

func needsEscape(char rune) bool {
	isAlphanumeric := char >= 'a' && char <= 'z' || char >= 'A' && char <= 'Z' || char >= '0' && char <= '9'
	return !isAlphanumeric && char != '_' && char != '-'
}

// UnescapeToken reverses EscapeToken. It keeps an '=' that is not followed by two hex digits.
func UnescapeToken(token string) string {
	if token == "=" {
		return ""
	}

	text := make([]byte, 0, len(token))
	for i := 0; i < len(token); i++ {
		if token[i] == '=' && i+3 <= len(token) {
			char, err := strconv.ParseUint(token[i+1:i+3], 16, 8)
			if err == nil {
				text = append(text, byte(char))
				i += 2
				continue
			}
		}
		text = append(text, token[i])
	}
	return string(text)
}

// LastToken returns the part of subject after its last dot, still escaped.
func LastToken(subject string) string { return subject[strings.LastIndexByte(subject, '.')+1:] }
