package schema

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/job"
)

var (
	// annotationKeyword matches the keywords that are not meant to restrict a value.
	annotationKeyword = regexp.MustCompile(`^(title|description|default|examples|deprecated|(read|write)Only|` +
		`content(Encoding|MediaType|Schema)|definitions|\$(schema|id|defs|comment|anchor|(dynamic|recursive)Anchor|vocabulary))$`)
	// constraintKeyword matches the keywords that can restrict a value on their own.
	constraintKeyword = regexp.MustCompile(`^(type|enum|const|required|not|if|pattern|format|contains|propertyNames|` +
		`\$(ref|dynamicRef|recursiveRef)|(all|any|one|multiple)Of|items|(prefix|additional|unevaluated|unique|min|max)Items|` +
		`properties|(pattern|additional|unevaluated|min|max)Properties|` +
		`minimum|maximum|exclusiveM(in|ax)imum|(min|max)Length|dependencies|dependent(Required|Schemas))$`)
)

// requiredSiblings maps each keyword that has no effect alone to the keyword that it modifies.
var requiredSiblings = map[string]string{"then": "if", "else": "if", "minContains": "contains", "maxContains": "contains"}

// CheckConstraints returns an error if source appears to be meant as a constraint but accepts every value. Typical
// causes are a sample answer in place of a schema, and a provider's wrapper object around the schema.
func CheckConstraints(source json.RawMessage) error {
	key, found := findIneffectiveKey(source)
	if !found {
		return nil
	}
	if sibling, ok := requiredSiblings[key]; ok {
		return fmt.Errorf("%q has no effect without %q, so any answer would pass: add %[2]q", key, sibling)
	}
	return fmt.Errorf("%q is not a keyword of JSON Schema, and any answer would pass: write it as {type: object, properties: …}",
		job.TruncateString(key, 80))
}

// findIneffectiveKey returns the first top-level key of source, in sorted order, that is not an annotation.
// It finds none if source has a constraint keyword.
func findIneffectiveKey(source json.RawMessage) (key string, found bool) {
	keys := slices.Sorted(maps.Keys(gjson.ParseBytes(source).Map()))
	keys = slices.DeleteFunc(keys, annotationKeyword.MatchString)
	if len(keys) == 0 || slices.ContainsFunc(keys, constraintKeyword.MatchString) {
		return "", false
	}
	return keys[0], true
}
