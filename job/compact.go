package job

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
)

// CompactJSON returns a copy of one JSON value without insignificant whitespace. It returns an error if value is
// malformed, or exceeds MaxBody or MaxDepth. Its error messages are phrased to follow a subject, as in "input is".
func CompactJSON(value []byte) (json.RawMessage, error) {
	return compactWithOption(value, jsontext.AllowInvalidUTF8(false))
}

// CompactOutput is CompactJSON for the output of a component, whose text may be truncated within a character.
// Unpaired surrogates and bytes that are not valid UTF-8 become U+FFFD.
func CompactOutput(value []byte) (json.RawMessage, error) {
	return compactWithOption(value, jsontext.PreserveRawStrings(false))
}

func compactWithOption(value []byte, option jsontext.Options) (json.RawMessage, error) {
	if len(value) > MaxBody {
		return nil, fmt.Errorf("%d bytes, %w", len(value), ErrTooLarge)
	}
	if exceedsMaxDepth(value) {
		return nil, fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)
	}

	compact := jsontext.Value(bytes.Clone(value))
	if err := compact.Compact(option); err != nil {
		if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			return nil, fmt.Errorf("not valid JSON: %w at byte %d", syntaxErr.Err, syntaxErr.ByteOffset)
		}
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	return compact, nil
}

// exceedsMaxDepth reports whether value is nested deeper than MaxDepth before its first syntax error.
func exceedsMaxDepth(value []byte) bool {
	// Counting brackets is much faster than parsing, and is enough for most values.
	if bytes.Count(value, []byte("{"))+bytes.Count(value, []byte("[")) <= MaxDepth {
		return false
	}

	decoder := jsontext.NewDecoder(bytes.NewBuffer(value), jsontext.AllowDuplicateNames(true))
	for decoder.StackDepth() <= MaxDepth {
		if _, err := decoder.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
