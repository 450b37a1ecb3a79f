package schema

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestValidate_ListsEachViolation(t *testing.T) {
	compiled, err := Compile([]byte(`{"required":["points"],"properties":{"n":{"type":"integer"}}}`))
	assert.NoError(t, err)
	assert.NoError(t, compiled.Validate([]byte(`{"points":[],"n":12345678901234567890}`)))

	err = compiled.Validate([]byte(`{"n":"x"}`))
	assert.Contains(t, "error", fmt.Sprint(err), "'points'", "/n")
}

func TestCompile_RejectsFileReferencesAndInvalidSchemas(t *testing.T) {
	path := filepath.Join(t.TempDir(), "other.json")
	assert.NoError(t, os.WriteFile(path, []byte(`{}`), 0o600))

	for source, expectedMessage := range map[string]string{
		`{"$ref":"file://` + filepath.ToSlash(path) + `"}`: "only references within",
		`{"type":"objekt"}`: "not a JSON Schema",
	} {
		_, err := Compile([]byte(source))
		assert.Contains(t, "error for "+source, fmt.Sprint(err), expectedMessage)
	}
}
