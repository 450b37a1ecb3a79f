package sqlhistory

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode/utf8"
	"unsafe"
)

// PostgreSQL's text holds neither NUL nor invalid UTF-8, so all text is stored with these escapes:
//
//	00           01 01
//	01           01 02
//	invalid byte 01 03, and two hexadecimal digits
//
// They preserve the byte order of valid UTF-8, and do not change valid JSON.
const (
	escapeByte        = 0x01
	invalidByteMarker = 0x03
)

func escapeText(text string) string {
	if strings.IndexByte(text, 0) < 0 && strings.IndexByte(text, escapeByte) < 0 && utf8.ValidString(text) {
		return text
	}

	var escaped []byte
	for len(text) > 0 {
		character, size := utf8.DecodeRuneInString(text)
		switch {
		case character <= escapeByte:
			escaped = append(escaped, escapeByte, text[0]+1)
		case character == utf8.RuneError && size == 1:
			escaped = hex.AppendEncode(append(escaped, escapeByte, invalidByteMarker), []byte{text[0]})
		default:
			escaped = append(escaped, text[:size]...)
		}
		text = text[size:]
	}
	return string(escaped)
}

// unescapeBytes reverses escapeText. It may return escaped itself.
func unescapeBytes(escaped []byte) []byte {
	if bytes.IndexByte(escaped, escapeByte) < 0 {
		return escaped
	}

	text := make([]byte, 0, len(escaped))
	for len(escaped) > 0 {
		switch {
		case escaped[0] != escapeByte || len(escaped) < 2:
			text = append(text, escaped[0])
			escaped = escaped[1:]
		case escaped[1] == invalidByteMarker && len(escaped) >= 4:
			text, _ = hex.AppendDecode(text, escaped[2:4]) // escapeText wrote the digits.
			escaped = escaped[4:]
		default:
			text = append(text, escaped[1]-1)
			escaped = escaped[2:]
		}
	}
	return text
}

func unescapeText(escaped string) string {
	if strings.IndexByte(escaped, escapeByte) < 0 {
		return escaped
	}
	return string(unescapeBytes([]byte(escaped)))
}

// encodeOptionalText returns the argument for text, which is NULL if text is empty.
func encodeOptionalText(text string) any {
	if text == "" {
		return nil
	}
	return escapeText(text)
}

// encodeBody returns the argument for body as text, without copying it. body must not change while the argument is in use.
func encodeBody(body []byte) any {
	return encodeOptionalText(unsafe.String(unsafe.SliceData(body), len(body)))
}
