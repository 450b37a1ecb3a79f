package engine

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
)

// checkPromptNotEmpty returns a failure if request would send a model no text.
// A provider bills such a request, and its answer is meaningless.
func (e *Engine) checkPromptNotEmpty(entry *chainEntry, request *handlers.Request) *job.Failure {
	if entry.traits.Role != job.RoleModel {
		return nil
	}
	cause := describeEmptyPrompt(entry, request)
	if cause == "" {
		return nil
	}
	return &job.Failure{Verdict: job.Reject, EmptyPrompt: true, Message: e.redactor.RedactText(cause)}
}

// describeEmptyPrompt returns a message that names the source of an empty prompt. It checks the sources in their order
// of precedence: the prompt template, the messages in the with template, and the job's input. It returns
// "" for a prompt with text.
func describeEmptyPrompt(entry *chainEntry, request *handlers.Request) string {
	const maxTemplateBytes = 200
	if request.Prompt != nil {
		if isBlank(*request.Prompt) {
			return fmt.Sprintf("the prompt template %q rendered no text for this job",
				job.TruncateString(entry.promptSource, maxTemplateBytes))
		}
		return ""
	}

	stepMessages := gjson.GetBytes(request.With, "messages")
	switch {
	case stepMessages.Exists() && areMessagesBlank(stepMessages):
		return fmt.Sprintf("the messages of the template %s rendered no text for this job",
			job.TruncateString(entry.withSource, maxTemplateBytes))
	case stepMessages.Exists():
		return ""
	case len(request.Input) > 0 && request.Input[0] == '"':
		if isBlank(gjson.ParseBytes(request.Input).Str) {
			return "the input is an empty string, so the model has no prompt"
		}
	case areMessagesBlank(gjson.GetBytes(request.Input, "messages")):
		return "every user message of the input is empty, so the model has no prompt"
	}
	return ""
}

// areMessagesBlank reports whether messages has a user message, and contains only system messages,
// developer messages and blank user messages.
func areMessagesBlank(messages gjson.Result) bool {
	hasUserMessage := false
	for _, message := range messages.Array() {
		role := message.Get("role").Str
		if role == "system" || role == "developer" {
			continue
		}
		if role != "user" || !isContentBlank(message.Get("content")) {
			return false
		}
		hasUserMessage = true
	}
	return hasUserMessage
}

// isContentBlank reports whether a message's content is a blank string, or an array of blank text parts.
func isContentBlank(content gjson.Result) bool {
	if !content.IsArray() {
		return isBlank(content.String())
	}
	for _, part := range content.Array() {
		if part.Get("type").Str != "text" || !isBlank(part.Get("text").Str) {
			return false
		}
	}
	return true
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }
