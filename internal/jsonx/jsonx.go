// Package jsonx wraps encoding/json/v2 with the options that Holdfast uses: lenient ones for stored data and for
// providers' replies, and strict ones in [ParseObject] for what users send.
package jsonx

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
)

// lenientOptions accepts invalid UTF-8 and duplicate member names. A provider's text may be truncated within a
// character, and must still be storable.
var lenientOptions = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// Marshal returns the compact JSON of value.
func Marshal[T any](value T) ([]byte, error) { return json.Marshal(value, lenientOptions) }

// Write writes the compact JSON of value to w.
func Write[T any](w io.Writer, value T) error { return json.MarshalWrite(w, value, lenientOptions) }

// Unmarshal decodes data into target, and ignores members for which target has no field.
func Unmarshal[T any](data []byte, target *T) error {
	return json.Unmarshal(data, target, lenientOptions)
}

// String returns text as a JSON string. Bytes that are not valid UTF-8 become U+FFFD.
func String(text string) []byte {
	buffer := make([]byte, 0, len(text)+len(text)/16+2) // The extra capacity is for escapes and the two quotes.
	quoted, _ := jsontext.AppendQuote(buffer, text)     // The only possible error reports the replacement by U+FFFD.
	return quoted
}
