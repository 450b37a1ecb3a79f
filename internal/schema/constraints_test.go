package schema

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestFindIneffectiveKey_FindsOnlySchemasWithoutConstraints(t *testing.T) {
	for source, expected := range map[string]string{
		`true`: "", `{}`: "", `{"description":"any"}`: "", `{"x-own":1,"type":"object"}`: "", `{"$ref":"#/a","a":{}}`: "",
		`{"anyOf":[true]}`: "", `{"minimum":1}`: "", `{"additionalProperties":false}`: "", `{"maxItems":1}`: "",
		`{"title":"string","points":"array"}`: "points", `{"requierd":["a"]}`: "requierd",
		`{"action_items":["string"]}`: "action_items", `{"lineItems":["string"]}`: "lineItems", `{"deprecated":true}`: "",
	} {
		key, found := findIneffectiveKey([]byte(source))
		assert.Equal(t, "key in "+source, key, expected)
		assert.Equal(t, "found in "+source, found, expected != "")
	}
}

func TestCheckConstraints_NamesTheCause(t *testing.T) {
	// An empty expected prefix means no error.
	for source, expectedPrefix := range map[string]string{
		`{"then":{"type":"string"}}`:        `"then" has no effect without "if"`,
		`{"else":{"type":"string"}}`:        `"else" has no effect without "if"`,
		`{"minContains":1}`:                 `"minContains" has no effect without "contains"`,
		`{"maxContains":1,"title":"a"}`:     `"maxContains" has no effect without "contains"`,
		`{"town":"string"}`:                 `"town" is not a keyword`,
		`{"minContains":1,"contains":true}`: "",
		`{"$recursiveAnchor":"a"}`:          "",
	} {
		err := CheckConstraints([]byte(source))
		if (err == nil) != (expectedPrefix == "") || err != nil && !strings.HasPrefix(err.Error(), expectedPrefix) {
			t.Errorf("%s: actual error %v, expected the prefix %q", source, err, expectedPrefix)
		}
	}
}
