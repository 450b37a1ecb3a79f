package handlers

// Kinds returns the zero value of each handler that holdfast.yaml can name. The name is its Traits().Kind.
//
// Each is a struct whose fields are tagged `config:"key"`. The option "required" makes the key mandatory.
// The option "template" marks a template, into which environment variables are expanded as literal text.
// The option "path" marks a path that is relative to the file, and defaults to the file's directory.
// The option "reloadable" marks a string whose ${file:PATH} also sets the field of the same name with the suffix File.
// A field is a string, bool, *bool, int, time.Duration, []string, map[string]string or json.RawMessage.
func Kinds() []Handler {
	return []Handler{
		OpenAI{},
		Anthropic{},
		Embeddings{},
		HTTP{},
		MCP{},
		LocalSearch{},
		Template{},
	}
}
