package openai

import (
	"regexp"
	"strings"

	"github.com/holdfast/holdfast/internal/llm"
)

// Each pattern lists the models that lack something, or matches every version from one on, so that a new model needs no entry.
var (
	openAIModelPattern    = regexp.MustCompile(`^(gpt-\d|o\d)`)
	reasoningModelPattern = regexp.MustCompile(`^(gpt-([5-9]|[1-2]\d)|o\d)`)
	// schemalessModelPattern matches OpenAI's models that accept no JSON Schema.
	schemalessModelPattern = regexp.MustCompile(`^(gpt-3|gpt-4($|-)|gpt-4o-2024-05|chatgpt|o1-(mini|preview))|-(audio|search|chat)`)
	// toolsNeedResponsesPattern matches the models whose chat API refuses tools together with reasoning.
	toolsNeedResponsesPattern = regexp.MustCompile(`^gpt-(5\.([4-9]|\d\d)|[6-9]|[1-2]\d)`)
	// reasonsByDefaultPattern matches those of them that reason unless reasoning_effort is "none", and accept that value.
	reasonsByDefaultPattern = regexp.MustCompile(`^gpt-5\.([6-9]|\d\d)`)
	responsesOnlyPattern    = regexp.MustCompile(`^(gpt-\d|o\d).*-(pro|codex)`)
)

// IsReasoningModel reports whether model is one of OpenAI's that refuse sampling parameters while they reason.
func IsReasoningModel(model string) bool {
	return reasoningModelPattern.MatchString(model) && !strings.Contains(model, "-chat")
}

// AcceptsSchema reports whether model, on a server of the given type, is expected to enforce a JSON Schema.
func AcceptsSchema(model, server string) bool {
	return server == ServerOpenAI && !schemalessModelPattern.MatchString(model)
}

// NewResponsesPreference returns the function that reports whether a request to model needs the Responses API,
// or came from a client of that API and can stay in it.
func NewResponsesPreference(model, server string) func(*llm.Chat) bool {
	isResponsesOnly := responsesOnlyPattern.MatchString(model)
	toolsNeedResponses := toolsNeedResponsesPattern.MatchString(model) && !strings.Contains(model, "-chat")
	hasResponses := server == ServerOpenAI || toolsNeedResponses
	return func(chat *llm.Chat) bool {
		return isResponsesOnly || toolsNeedResponses && chat.Params["tools"] != nil ||
			hasResponses && llm.GetNative(chat.Params[llm.Native], llm.APIResponses) != nil
	}
}
