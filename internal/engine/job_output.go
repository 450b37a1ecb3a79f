package engine

import (
	"encoding/json"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// validateJobOutput checks the output of a job's last step against the response_format and tool_choice in the job's
// input, and returns the output to store. It returns the output of any other step unchanged.
func (entry *chainEntry) validateJobOutput(request *handlers.Request, reply handlers.Reply) (json.RawMessage, error) {
	// A built-in model validates against the request that it sends, which is the job's own unless a template changes it.
	isBuiltInModel := entry.traits.Kind == "openai" || entry.traits.Kind == "anthropic"
	isValidatedByHandler := isBuiltInModel && request.Prompt == nil && request.With == nil
	if !request.IsLastStep || isValidatedByHandler {
		return reply.Output, nil
	}

	output, failure := checkAgainstChatRequest(request, entry.traits.Role, reply.Output)
	if failure != nil {
		failure.Usage = reply.Usage
		return nil, failure
	}
	return output, nil
}

// isJobOutputValidWithout reports whether the job's output still satisfies its chat request if a step is skipped.
// If the last step is skipped, the job's output is that of the latest step that is done.
func (x *execution) isJobOutputValidWithout(stepIndex int) bool {
	if stepIndex < len(x.rec.Steps)-1 || llm.GetAnswerParameters(x.rec.Input.JSON) == nil {
		return true
	}

	for _, earlier := range slices.Backward(x.rec.Steps[:stepIndex]) {
		if earlier.State == job.StepSkipped {
			continue
		}
		if earlier.State != job.StepDone {
			return false
		}
		request := &handlers.Request{Input: x.rec.Input.JSON, IsWholeRequest: x.isWholeRequest()}
		output, failure := checkAgainstChatRequest(request, earlier.Role, earlier.Output.JSON)
		return failure == nil && slices.Equal(output, earlier.Output.JSON)
	}
	return false
}

// checkAgainstChatRequest interprets output as a model API under /v1 would, and checks it against the chat
// request in request.Input. If that request demands JSON, it returns output without a surrounding code block.
func checkAgainstChatRequest(request *handlers.Request, role job.Role, output json.RawMessage) (json.RawMessage, *job.Failure) {
	parameters := llm.GetAnswerParameters(request.Input)
	// Outside a chat request, response_format and tool_choice may be a tool's own arguments.
	if parameters == nil || role == job.RoleTool && !gjson.GetBytes(request.Input, "messages").Exists() {
		return output, nil
	}
	contract, err := llm.NewContract(parameters)
	if err != nil {
		return nil, &job.Failure{Verdict: job.Reject, Message: err.Error()}
	}

	parsed := gjson.ParseBytes(output)
	answers := []gjson.Result{parsed}
	choiceCount := gjson.GetBytes(request.Input, "n").Int()
	switch {
	case choiceCount > 1 && parsed.IsArray() && parsed.Get("#").Int() == choiceCount:
		answers = parsed.Array()
	case !request.IsWholeRequest && role == job.RoleTool && parsed.Get("choices.0.message").IsObject():
		answers = listCompletionAnswers(parsed)
	}

	for _, answer := range answers {
		if request.PassThrough && role == job.RoleModel && isTruncatedMessage(answer) {
			continue // The client is told that its own token limit truncated this answer.
		}
		text, err := checkChoice(contract, answer)
		if err != nil {
			return nil, &job.Failure{Verdict: job.Repair, Message: err.Error(), Output: answer.String()}
		}
		if parsed.Type == gjson.String && !gjson.Valid(parsed.Str) {
			output = jsonx.String(text)
		}
	}
	return output, nil
}

// isTruncatedMessage reports whether answer is an assistant message that reached its token limit.
func isTruncatedMessage(answer gjson.Result) bool {
	return answer.Get("role").Str == "assistant" && answer.Get("finish_reason").Str == "length"
}

// listCompletionAnswers returns the answers in a chat completion object. A tool that forwards the request returns one.
func listCompletionAnswers(completion gjson.Result) []gjson.Result {
	answers := completion.Get("choices.#.message").Array()
	for i, message := range answers {
		if !message.Get("tool_calls.0").IsObject() {
			answers[i] = message.Get("content")
		}
	}
	return answers
}

// checkChoice checks one answer, which is text, a JSON value or a message with tool calls, against contract.
// For an answer without tool calls, it returns the text to keep.
func checkChoice(contract llm.Contract, answer gjson.Result) (text string, err error) {
	if answer.Type == gjson.String {
		return contract.CheckText(answer.Str)
	}
	if answer.Get("role").Str != "assistant" || !answer.Get("tool_calls.0").IsObject() {
		return contract.CheckText(answer.Raw)
	}

	var toolCalls []llm.ToolCall
	for _, toolCall := range answer.Get("tool_calls").Array() {
		toolCalls = append(toolCalls, parseToolCall(toolCall))
	}
	return "", contract.CheckCalls(toolCalls)
}

func parseToolCall(toolCall gjson.Result) llm.ToolCall {
	custom := toolCall.Get("custom")
	if custom.IsObject() {
		return llm.ToolCall{Name: custom.Get("name").Str, IsCustom: true}
	}
	return llm.ToolCall{Name: toolCall.Get("function.name").Str, Arguments: toolCall.Get("function.arguments").Str}
}
