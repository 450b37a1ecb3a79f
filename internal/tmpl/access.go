package tmpl

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/internal/suggest"
	"github.com/holdfast/holdfast/job"
)

const (
	// maxKeyBytes is the length to which a key is truncated in an error message.
	maxKeyBytes = 80
	// maxSuggestionCandidates is the largest object whose member names are searched for a "did you mean" hint.
	maxSuggestionCandidates = 1000
)

// getRequired follows keys from value, and returns an error if one is missing. basePath is the template's name for value.
func getRequired(basePath string, value any, keys ...any) (any, error) {
	for i, key := range keys {
		child, ok := getChild(value, key)
		if !ok {
			return nil, newMissingKeyError(formatPath(basePath, keys[:i]), value, formatKey(key))
		}
		value = child
	}
	return value, nil
}

// getOptional is getRequired, except that it returns null if a key is missing.
func getOptional(_ string, value any, keys ...any) any {
	for _, key := range keys {
		child, ok := getChild(value, key)
		if !ok {
			return null("")
		}
		value = child
	}
	return value
}

// getChild returns the member of an object or the element of an array that key selects.
func getChild(parent, key any) (any, bool) {
	switch parent := parent.(type) {
	case skipped:
		return parent, true
	case *object:
		member, ok := parent.getMembers()[toText(key)]
		return member, ok
	case *array:
		index, err := strconv.Atoi(toText(key))
		if err == nil && index >= 0 && index < len(parent.getElements()) {
			return parent.getElements()[index], true
		}
	}
	return nil, false
}

// formatPath returns the dotted path of a value for an error message.
func formatPath(basePath string, keys []any) string {
	parts := []string{basePath}
	for _, key := range keys {
		parts = append(parts, formatKey(key))
	}
	return cmp.Or(strings.TrimPrefix(strings.Join(parts, "."), "."), "the value")
}

func formatKey(key any) string { return job.TruncateString(toText(key), maxKeyBytes) }

// newMissingKeyError reports that parent, the value at path, has no child named key.
func newMissingKeyError(path string, parent any, key string) error {
	switch parent := parent.(type) {
	case *object:
		var names []string
		if len(parent.getMembers()) <= maxSuggestionCandidates {
			names = slices.Collect(maps.Keys(parent.getMembers()))
		}
		return dataErrorf("%s has no field %q%s", path, key, suggest.Nearest(key, names))
	case *array:
		return dataErrorf("%s is a list of %d, and has no item %q", path, len(parent.getElements()), key)
	default:
		return dataErrorf("%s is %s, and has no field %q", path, describeKind(parent), key)
	}
}

// toRangeValue converts value to a Go value that a range action can iterate over. It accepts an integer that the
// template computes, but not a number from a job, which could keep a worker in the loop indefinitely.
func toRangeValue(value any) (any, error) {
	switch value := value.(type) {
	case *object:
		return value.getMembers(), nil
	case *array:
		return value.getElements(), nil
	case null, skipped:
		return []any(nil), nil
	case int:
		return value, nil
	default:
		return nil, dataErrorf("range needs a list or an object, not %s", describeKind(value))
	}
}
