package config

import _ "embed"

//go:embed holdfast.schema.json
var fileSchema string

// Schema returns the JSON Schema of holdfast.yaml, for editors. It describes the keys and the types of their values.
// Load validates more, such as references between names.
func Schema() string { return fileSchema }
