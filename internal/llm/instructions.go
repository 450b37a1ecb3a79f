package llm

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// AppendSchemaInstruction adds text that asks for JSON that meets schema.
func (c *Chat) AppendSchemaInstruction(schema json.RawMessage) {
	c.appendInstruction("Answer with JSON only, and no other text. It must meet this JSON Schema:\n" + string(schema))
}

// ReplaceForcedTool replaces a tool_choice in parameters that demands a call with text that asks for one, if the model
// does not accept it. The answer is checked against the demand in either case.
func (c *Chat) ReplaceForcedTool(parameters Fields, isAccepted bool) {
	choice := parseToolChoice(parameters)
	if parameters["tools"] == nil || !choice.isRequired || isAccepted && c.UseFeature(FeatureForcedTool) {
		return
	}
	parameters["tool_choice"] = jsonx.String("auto")
	c.appendInstruction("Answer with a call to " + cmp.Or(strings.Join(choice.allowedNames, " or "), "one of the tools") + ".")
}

// appendInstruction extends the last user message, because some chat templates reject a system message
// or two consecutive user messages.
func (c *Chat) appendInstruction(instruction string) {
	for _, message := range slices.Backward(c.Messages) {
		if DecodeString(message["role"]) != "user" {
			continue
		}
		content := message["content"]
		if IsString(content) {
			// This joins two JSON strings by dropping the quotes between them.
			message["content"] = slices.Concat(content[:len(content)-1], jsonx.String("\n\n" + instruction)[1:])
			return
		}
		var parts []json.RawMessage
		if jsonx.Unmarshal(content, &parts) == nil {
			message["content"] = EncodeList(append(parts, EncodeTextPart(jsonx.String(instruction), nil))...)
			return
		}
	}
	c.Messages = append(c.Messages, NewMessage("user", jsonx.String(instruction)))
}

// appendFollowUp continues the conversation with what earlier calls have left: the text that a client has received,
// or invalid, which may be nil.
func (c *Chat) appendFollowUp(invalid *job.InvalidOutput) {
	var invalidAnswer Answer
	if invalid != nil {
		c.TruncationCount = invalid.Truncations
		invalidAnswer = ParseAnswer(gjson.Parse(invalid.Output))
	}

	switch {
	case len(invalidAnswer.ToolCalls) > 0 && c.Params["tools"] != nil:
		c.repairsToolCalls = true
		c.appendToolCallRepair(invalidAnswer, formatProblem(invalid))
	case c.sentText != "":
		c.appendContinuationMessages()
	case invalid != nil:
		c.appendTextRepair(invalid)
	}
}

func formatProblem(invalid *job.InvalidOutput) string {
	return "Your answer could not be used: " + invalid.Problem + "\n"
}

// appendTextRepair continues the conversation with the invalid answer and its validation error.
func (c *Chat) appendTextRepair(invalid *job.InvalidOutput) {
	content := jsonx.String(invalid.Output)
	if IsBlank(content) { // Providers reject an empty message, and chat templates reject a missing one.
		content = jsonx.String("(no answer)")
	}
	instruction := formatProblem(invalid) + "Give the whole answer again, corrected, with no comment on the correction."
	c.Messages = append(c.Messages, NewMessage("assistant", content), NewMessage("user", jsonx.String(instruction)))
}

// appendToolCallRepair appends answer and, for each of its tool calls, a tool result that states problem.
func (c *Chat) appendToolCallRepair(answer Answer, problem string) {
	results := make([]Fields, len(answer.ToolCalls))
	for i, call := range answer.ToolCalls {
		text := problem + "No tool was run. Make your calls again, corrected."
		// Servers reject a conversation in which the arguments of a call are not an object.
		if call.Function != nil && !IsJSONObject(call.Function.Arguments) {
			text += "\nThis call's arguments were: " + call.Function.Arguments
			call.Function.Arguments = "{}"
		}
		results[i] = NewMessage("tool", jsonx.String(text))
		results[i]["tool_call_id"] = jsonx.String(call.ID)
	}

	c.Messages = append(c.Messages, answer.BuildMessage())
	c.Messages = append(c.Messages, results...)
}
