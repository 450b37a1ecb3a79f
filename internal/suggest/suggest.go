// Package suggest finds the known name that a user probably meant, for "did you mean" hints in error messages.
package suggest

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const (
	// maxNameBytes limits the names that are compared, because the edit distance takes quadratic time.
	maxNameBytes = 256
	// minPrefixLength is the shortest name that matches a longer one by being its prefix.
	minPrefixLength = 3
)

// Nearest returns ` (did you mean "x"?)`, where x is the element of knownNames that is most similar to name,
// or "" if none is similar. The comparison is case-insensitive, and the order of knownNames does not matter.
func Nearest(name string, knownNames []string) string {
	if name == "" || len(name) > maxNameBytes {
		return ""
	}
	name = strings.ToLower(name)

	var bestName string
	var bestDistance int
	for _, candidate := range knownNames {
		if candidate == "" || len(candidate) > maxNameBytes {
			continue
		}
		distance, isSimilar := compareNames(name, strings.ToLower(candidate))
		isBetter := bestName == "" || distance < bestDistance || distance == bestDistance && candidate < bestName
		if isSimilar && isBetter {
			bestName = candidate
			bestDistance = distance
		}
	}

	if bestName == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", bestName)
}

// compareNames returns the edit distance of two names. They are similar if it is small, or if one is a prefix of the other.
func compareNames(name, candidate string) (distance int, isSimilar bool) {
	nameLength := utf8.RuneCountInString(name)
	distance = levenshtein.ComputeDistance(name, candidate)
	isClose := distance <= max(2, nameLength/3) && distance < max(nameLength, utf8.RuneCountInString(candidate))
	isPrefix := strings.HasPrefix(candidate, name) || strings.HasPrefix(name, candidate)
	return distance, isClose || isPrefix && min(nameLength, len(candidate)) >= minPrefixLength
}
