package llm

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestIsPortableSchema_AcceptsOnlyCommonSubset(t *testing.T) {
	const closedSchema = `{"type":"object","properties":{"a":{"type":"string"}},"required":["a"],"additionalProperties":false}`
	for property, expected := range map[string]bool{
		`{"type":"array","items":` + closedSchema + `}`: true, `{"type":"string","enum":["a"]}`: true,
		`{"type":"integer","minimum":1}`: false, `{"type":"string","maxLength":1}`: false, `{"oneOf":[]}`: false, `{"$ref":"#"}`: false,
		`{"type":"string","not":{}}`: false, `{"type":"object"}`: false, `{"type":"array"}`: false, `true`: false,
		strings.Replace(closedSchema, `["a"]`, "[]", 1): false,
	} {
		schema := strings.Replace(closedSchema, `{"type":"string"}`, property, 1)
		assert.Equal(t, property, IsPortableSchema([]byte(schema)), expected)
	}
}
