package redact

import "regexp"

// placeholderPattern matches the words that people give to a server that checks no key, in any order and with any separators.
// It lacks words such as "password", "secret" and "changeme", which are in use as weak credentials.
var placeholderPattern = regexp.MustCompile(`(?i)^(?:(?:` +
	`any|anything|some|something|nothing|whatever|no|not|non|none|null|nil|na|empty|blank|undefined|unset|unused|unknown|missing|disabled|` +
	`need|needed|require|required|necessary|unnecessary|optional|used|set|provided|available|applicable|important|checked|` +
	`ignore|ignored|irrelevant|arbitrary|random|does|doesn'?t|don'?t|matter|care|works|goes|` +
	`dummy|fake|mock|stub|placeholder|example|sample|test|testing|demo|real|foo|bar|foobar|x|` +
	`sk|api|key|token|auth|bearer|value|string|text|your|my|a|an|the|is|it|this|but|for|here|insert|enter|replace|` +
	`local|localhost|offline|server|model|llm|ai|openai|anthropic|ollama|lm|studio|llama|cpp|llamafile|vllm|sglang|litellm|kobold|docker` +
	`)[-_./ ]*)+$`)

// IsPlaceholder reports whether a value that is configured as a credential is a placeholder, such as "not-needed" or "lm-studio".
// A placeholder protects nothing and may occur in ordinary text, so it must not be redacted.
func IsPlaceholder(value string) bool { return placeholderPattern.MatchString(value) }
