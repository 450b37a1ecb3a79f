package redact

import "strings"

// Stream removes secrets from a text that arrives in parts. It is not safe for concurrent use.
type Stream struct {
	spellings []string
	// firstBytes holds the first byte of each spelling.
	firstBytes [256]bool
	// heldText is the end of the text so far, which is the beginning of a secret.
	heldText string
}

// NewStream returns a Stream for the secrets that r has now.
func (r Redactor) NewStream() *Stream {
	stream := &Stream{spellings: r.getSpellings()}
	for _, spelling := range stream.spellings {
		stream.firstBytes[spelling[0]] = true
	}
	return stream
}

// RedactPart returns the redacted text that follows from part. It holds back text until that cannot be part of a secret,
// so the results together are a prefix of the whole redacted text.
func (s *Stream) RedactPart(part string) string {
	text := s.heldText + part
	s.heldText = ""
	var redacted strings.Builder
	for index := 0; index < len(text); index++ {
		if !s.firstBytes[text[index]] {
			continue
		}
		remaining := text[index:]
		for _, spelling := range s.spellings {
			if strings.HasPrefix(remaining, spelling) {
				redacted.WriteString(text[:index] + Marker)
				text = remaining[len(spelling):]
				index = -1
				break
			}
			if strings.HasPrefix(spelling, remaining) {
				s.heldText = remaining
				return redacted.String() + text[:index]
			}
		}
	}
	return redacted.String() + text
}
