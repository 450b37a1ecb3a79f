package jsonx

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxDepth is the maximum nesting depth of the JSON that a user sends.
const MaxDepth = 256

// ErrUnknownField is wrapped by the error of ParseObject for a member that its target has no field for.
var ErrUnknownField = errors.New("has the unknown field")

// ParseObject decodes a JSON object that a user sent into target. It accepts a byte order mark, and rejects unknown and
// duplicate members. Its error messages contain no Go type names, and are phrased to follow "the body".
// example is a valid body, which is shown if body is not an object.
func ParseObject[T any](body []byte, target *T, example string) error {
	body, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err == nil {
		err = json.Unmarshal(body, target, json.RejectUnknownMembers(true))
	}
	if err != nil {
		return explainDecodeError(err, example)
	}
	return nil
}

// explainDecodeError converts an error of json.Unmarshal to an error of ParseObject.
func explainDecodeError(err error, example string) error {
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if strings.Count(string(syntaxErr.JSONPointer), "/") > MaxDepth {
			return fmt.Errorf("is nested deeper than the limit of %d levels", MaxDepth)
		}
		return fmt.Errorf("is not valid JSON: %w at byte %d", syntaxErr.Err, syntaxErr.ByteOffset)
	}

	semanticErr, ok := errors.AsType[*json.SemanticError](err)
	if !ok || semanticErr.JSONPointer == "" {
		return fmt.Errorf("must be a JSON object such as %s", example)
	}
	fieldPath := string(semanticErr.JSONPointer[1:])
	if errors.Is(err, json.ErrUnknownName) {
		return fmt.Errorf("%w %.40q", ErrUnknownField, fieldPath)
	}

	typeErr := errors.New("it has the wrong type")
	if semanticErr.GoType != nil && semanticErr.GoType.Kind() == reflect.String {
		typeErr = errors.New("it must be a string")
	}
	return fmt.Errorf("has a bad %.40q: %w", fieldPath, cmp.Or(semanticErr.Err, typeErr))
}
