package tmpl

import (
	"bytes"
	"encoding/json/jsontext"
	"math/big"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"
)

// A template sees a JSON value as a string, a bool or one of these types. text/template tests a value's truth by its
// Go kind and length, so these types are designed to make 0, null, {} and [] false.
type (
	// null is always the empty string.
	null string
	// skipped is the output of a skipped step, and also every field of that output. It is always the empty string.
	skipped string
	// number holds the JSON text of a number in n[:cap(n)]. Its length is 0 if its value is zero.
	number []byte
	// object decodes raw into members on first use. An empty object is a nil *object.
	// raw is nil for the objects of a Scope, whose members are set directly.
	object struct {
		raw        []byte
		decodeOnce sync.Once
		members    map[string]any
	}
	// array decodes raw into elements on first use. An empty array is a nil *array.
	// raw is nil for a result of sliceValue, whose elements are set directly.
	array struct {
		raw        []byte
		decodeOnce sync.Once
		elements   []any
	}
)

var lenientOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// decodeValue returns the template value of the JSON in raw. It does not decode the contents of an object or an array.
func decodeValue(raw []byte) any {
	raw = bytes.TrimSpace(raw)
	switch jsontext.Value(raw).Kind() {
	case '{':
		if isEmptyContainer(raw) {
			return (*object)(nil)
		}
		return &object{raw: raw}
	case '[':
		if isEmptyContainer(raw) {
			return (*array)(nil)
		}
		return &array{raw: raw}
	case '"':
		return decodeString(raw)
	case '0':
		return newNumber(raw)
	case 't':
		return true
	case 'f':
		return false
	default:
		return null("")
	}
}

// decodeString returns the text of the JSON string raw.
func decodeString(raw []byte) string {
	content := raw[1:max(len(raw)-1, 1)]
	if bytes.IndexByte(content, '\\') < 0 && utf8.Valid(content) {
		return string(content)
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(content)), raw) // The only possible error reports bytes that became U+FFFD.
	return string(text)
}

// isEmptyContainer reports whether raw, a JSON object or array, has nothing between its brackets.
func isEmptyContainer(raw []byte) bool { return len(bytes.TrimSpace(raw[1:])) <= 1 }

func newNumber(raw []byte) number {
	value := number(slices.Clip(raw))
	afterZeros := bytes.TrimLeft(raw, "-0.")
	isZero := len(afterZeros) == 0 || afterZeros[0] == 'e' || afterZeros[0] == 'E'
	if isZero {
		return value[:0]
	}
	return value
}

// decodeChildren returns the elements of the array in raw, or the names and values of the object in raw, alternating.
func decodeChildren(raw []byte) (children []any) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(raw), lenientOptions...)
	if _, err := decoder.ReadToken(); err != nil {
		return nil
	}

	for decoder.PeekKind() != '}' && decoder.PeekKind() != ']' {
		child, err := decoder.ReadValue()
		if err != nil {
			break
		}
		// child is valid only until the next read, so the same bytes are taken from raw.
		end := int(decoder.InputOffset())
		children = append(children, decodeValue(raw[end-len(child):end]))
	}
	return children
}

func (o *object) getMembers() map[string]any {
	if o == nil {
		return nil
	}
	o.decodeOnce.Do(func() {
		if o.raw == nil {
			return
		}
		children := decodeChildren(o.raw)
		o.members = make(map[string]any, len(children)/2)
		for i := 0; i+1 < len(children); i += 2 {
			o.members[toText(children[i])] = children[i+1]
		}
	})
	return o.members
}

func (a *array) getElements() []any {
	if a == nil {
		return nil
	}
	a.decodeOnce.Do(func() {
		if a.raw != nil {
			a.elements = decodeChildren(a.raw)
		}
	})
	return a.elements
}

// parseBigFloat parses a number of up to 150 characters with a precision of 512 bits. A longer number, or one outside
// the range of float64, could be slow to parse that way, and is rounded to a float64.
func parseBigFloat(text string) *big.Float {
	const maxPreciseLength, precisionBits = 150, 512
	rounded, err := strconv.ParseFloat(text, 64)
	if err == nil && len(text) <= maxPreciseLength {
		if precise, _, err := big.ParseFloat(text, 10, precisionBits, big.ToNearestEven); err == nil {
			return precise
		}
	}
	return big.NewFloat(rounded)
}

// These are the results of describeKind that comparisons depend on.
const (
	kindText   = "text"
	kindNumber = "a number"
)

// describeKind returns the name of value's JSON type, as error messages show it.
func describeKind(value any) string {
	switch value.(type) {
	case string:
		return kindText
	case bool:
		return "true or false"
	case *object:
		return "an object"
	case *array:
		return "a list"
	case nil, null, skipped:
		return "null"
	default:
		return kindNumber
	}
}
