package llm

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// Answer is an assistant's message.
type Answer struct {
	Text      string
	ToolCalls []MessageToolCall
	// IsTruncated means that the model stopped at the token limit.
	IsTruncated bool
	// State holds the members of the message that are reasoning state, or is nil. It is kept only with tool calls.
	State  Fields
	Extras Extras
}

// ParseAnswer interprets a step's output: a string, a truncated message, a message with tool calls, or other JSON,
// which becomes the text.
func ParseAnswer(output gjson.Result) Answer {
	if output.Type == gjson.String {
		return Answer{Text: output.Str}
	}
	if output.Get("role").Str != "assistant" {
		return Answer{Text: output.Raw}
	}

	message := ParseFields([]byte(output.Raw))
	answer := Answer{Text: message.GetString("content")}
	if IsString(message["content"]) && message.GetString("finish_reason") == "length" {
		answer.IsTruncated = true
		return answer
	}
	if jsonx.Unmarshal(message["tool_calls"], &answer.ToolCalls) != nil || len(answer.ToolCalls) == 0 {
		return Answer{Text: output.Raw}
	}
	answer.State = message.MoveMembers(append(ChatStateMembers, StateMember)...)
	return answer
}

// BuildMessage returns the answer as a chat message, which can be sent in a later request.
func (a Answer) BuildMessage() Fields {
	message := NewMessage("assistant", jsonx.String(a.Text))
	if len(a.ToolCalls) == 0 {
		return message
	}

	if strings.TrimSpace(a.Text) == "" {
		message["content"] = Null
	}
	message["tool_calls"] = EncodeToolCalls(a.ToolCalls)
	maps.Copy(message, a.State)
	return message
}

// buildTruncatedMessage returns the message of a truncated answer, with a finish_reason that distinguishes it from
// a complete one. It omits the tool calls, whose arguments may be incomplete.
func (a Answer) buildTruncatedMessage() Fields {
	message := NewMessage("assistant", jsonx.String(a.Text))
	message["finish_reason"] = jsonx.String("length")
	return message
}

// buildOutput returns the step's output: one answer, or a list if the parameter n asks for several.
func (c *Chat) buildOutput(answers []Answer) (json.RawMessage, *job.Failure) {
	choiceCount := c.getChoiceCount()
	if len(answers) < choiceCount {
		message := fmt.Sprintf("the server gave %d of the %d answers that n asks for", len(answers), choiceCount)
		return nil, &job.Failure{Verdict: job.Fallback, Message: message}
	}

	outputs := make([]json.RawMessage, choiceCount)
	for i := range outputs {
		output, failure := c.encodeAnswer(answers[i])
		if failure != nil {
			return nil, failure
		}
		outputs[i] = output
	}

	output := outputs[0]
	if len(outputs) > 1 {
		output = EncodeList(outputs...)
	}
	if len(output) > job.MaxBody {
		return nil, newOversizeFailure()
	}
	return output, nil
}

// encodeAnswer returns the text of answer as a JSON string, or its message if it has tool calls.
// An invalid answer gives a failure with the verdict job.Repair, whose message and output are sent back to the model.
func (c *Chat) encodeAnswer(answer Answer) (json.RawMessage, *job.Failure) {
	wholeText, failure := c.relay.finishText(answer)
	if failure != nil {
		return nil, failure
	}
	answer.Text = wholeText
	c.assignUniqueCallIDs(answer.ToolCalls)
	if answer.IsTruncated && c.acceptsTruncation {
		return answer.buildTruncatedMessage().Encode(), nil
	}

	text, err := c.checkAnswer(answer)
	if err != nil {
		failure := &job.Failure{Verdict: job.Repair, Message: err.Error(), Truncated: answer.IsTruncated, Output: answer.Text}
		if len(answer.ToolCalls) > 0 {
			failure.Output = string(answer.BuildMessage().Encode())
		}
		return nil, failure
	}

	if len(answer.ToolCalls) > 0 {
		return answer.BuildMessage().Encode(), nil
	}
	return jsonx.String(text), nil
}

// checkAnswer validates answer. If it has no tool calls, text is the result of Contract.CheckText.
func (c *Chat) checkAnswer(answer Answer) (text string, err error) {
	switch {
	case answer.IsTruncated:
		return "", errors.New("the answer was cut off by the token limit, and must be whole within it")
	case len(answer.ToolCalls) > 0:
		return "", c.checkToolCalls(answer.ToolCalls)
	}
	return c.contract.CheckText(answer.Text)
}

// checkToolCalls validates calls against the request's tools and tool_choice. A step with a schema allows no call.
func (c *Chat) checkToolCalls(calls []MessageToolCall) error {
	if c.StepSchema != nil {
		return errors.New("the answer must be JSON text, with no tool call")
	}

	toolCalls := make([]ToolCall, len(calls))
	for i, call := range calls {
		if call.Function == nil {
			toolCalls[i] = ToolCall{Name: gjson.GetBytes(call.Custom, "name").Str, IsCustom: true}
		} else {
			toolCalls[i] = ToolCall{Name: call.Function.Name, Arguments: call.Function.Arguments}
		}
	}
	return c.contract.CheckCalls(toolCalls)
}

// assignUniqueCallIDs replaces each id in calls that is missing or already occurs in the conversation,
// because some servers number the calls of every reply from zero, and others refuse a repeated id.
func (c *Chat) assignUniqueCallIDs(calls []MessageToolCall) {
	if len(calls) == 0 {
		return
	}
	isUsed := map[string]bool{"": true}
	for _, message := range c.Messages {
		isUsed[message.GetString("tool_call_id")] = true
	}
	for i := range calls {
		if isUsed[calls[i].ID] {
			calls[i].ID = fmt.Sprintf("call_%d_%d", len(c.Messages), i)
		}
		isUsed[calls[i].ID] = true
	}
}
