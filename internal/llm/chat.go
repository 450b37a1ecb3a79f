package llm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// These are the two names of the token limit, which is the most tokens that an answer may have.
const (
	MaxTokens           = "max_tokens"
	MaxCompletionTokens = "max_completion_tokens"
)

// ProbePrompt is the only message of a synthetic probe request.
const ProbePrompt = "Reply with OK."

// Request is one call to a model for one step of a job. The fields have the meanings of those of handlers.Request.
type Request struct {
	httpclient.Call
	Prompt          *string
	Schema          json.RawMessage
	InvalidOutput   *job.InvalidOutput
	PassThrough     bool
	IsLastStep      bool
	IsWholeRequest  bool
	MaxOutputTokens int64
	Probe           bool
	SentText        string
	OnText          func(text string)
	OnPrelude       func(extras json.RawMessage)
}

// Chat is the messages and parameters of one call, in OpenAI's terms whichever provider receives it.
type Chat struct {
	Messages []Fields
	Params   Fields
	// StepSchema is the schema of the step, which the engine checks, or nil.
	StepSchema json.RawMessage
	// FormatSchema is the schema of the response_format in Params, or nil.
	FormatSchema json.RawMessage
	// TruncationCount is the number of earlier answers for this step that the token limit truncated.
	TruncationCount int
	// FallbackLimit is the token limit to send if Params has none, or 0.
	FallbackLimit int64
	// IsLive means that a client receives the text while it is generated, so a repair cannot replace it.
	IsLive bool
	// Header holds the request headers that a codec adds, or is nil.
	Header http.Header

	// acceptsTruncation means that a truncated answer is an output and not a failure. It is set if the output is passed
	// through to a client that chose the token limit, and the step has no schema.
	acceptsTruncation bool
	// contract is what Params demands of the answer. It is set only for a call that is sent.
	contract Contract
	// withheld holds the paths of the fields of the job's input that are not sent.
	withheld []string

	isProbe, isPassedThrough, repairsToolCalls bool
	// sentText is the beginning of the answer that a client has received from earlier calls.
	sentText string
	relay    textRelay
	// refusedFeatures are those that the request must not use.
	refusedFeatures, usedFeatures Feature
}

// NewDefaults returns the defaults for NewChat from a component's params.
// A null in params becomes a nil value, which has no default and only allows a job to send that parameter.
func NewDefaults(params Fields) (Fields, error) {
	defaults := Fields{}
	if err := defaults.applyOverrides(params); err != nil {
		return nil, err
	}
	for name, value := range params {
		if IsNull(value) {
			defaults[name] = nil
		}
	}
	return defaults, nil
}

// NewChat returns the Chat for request. The job's parameters override defaults, and the step's arguments override both.
// Its error is a *job.Failure.
func NewChat(defaults Fields, request Request) (*Chat, error) {
	params := maps.Clone(defaults)
	maps.DeleteFunc(params, func(_ string, value json.RawMessage) bool { return value == nil })
	if request.Probe {
		return newProbeChat(params), nil
	}
	chat := &Chat{
		Params:          params,
		StepSchema:      request.Schema,
		FallbackLimit:   request.MaxOutputTokens,
		IsLive:          request.OnText != nil,
		isPassedThrough: request.PassThrough,
		sentText:        request.SentText,
	}
	chat.relay.chat = chat

	userText, jobFields := parseInput(request)
	var stepFields Fields
	_ = jsonx.Unmarshal(request.With, &stepFields) // A value that is not an object is meant for a tool in the same chain.
	if !request.IsWholeRequest {
		chat.withheld = withholdFields(jobFields, func(name string) bool {
			_, isDefault := defaults[name]
			return isDefault || stepFields[name] != nil
		})
	}

	// A prompt replaces the job's request, except for the parameters that constrain the job's answer.
	var answerParameters Fields
	if request.Prompt != nil && request.IsLastStep {
		answerParameters = GetAnswerParameters(request.Input)
	}
	for _, overrides := range []Fields{jobFields, answerParameters, stepFields} {
		if err := chat.Params.applyOverrides(overrides); err != nil {
			return nil, newRejectFailure(err.Error())
		}
	}
	chat.acceptsTruncation = request.PassThrough && chat.StepSchema == nil && jobFields.hasTokenLimit() && !stepFields.hasTokenLimit()

	if err := chat.setMessages(userText, request.Prompt != nil); err != nil {
		return nil, err
	}
	if !request.IsWholeRequest && jobFields != nil && stepFields["messages"] == nil {
		for _, message := range chat.Messages {
			chat.withheld = append(chat.withheld, withholdMessageMembers(message)...)
		}
	}
	system := chat.Params.Remove("system")
	if system != nil {
		chat.Messages = slices.Insert(chat.Messages, 0, NewMessage("system", system))
	}

	if chat.getChoiceCount() > 1 && chat.StepSchema != nil {
		return nil, newRejectFailure(`a step with a schema takes one answer: remove "n"`)
	}
	chat.FormatSchema = GetFormatSchema(chat.Params)
	if chat.StepSchema != nil {
		chat.AppendSchemaInstruction(chat.StepSchema)
	} else if chat.FormatSchema != nil && answerParameters != nil { // OpenAI rejects json_object unless a message mentions JSON.
		chat.AppendSchemaInstruction(chat.FormatSchema)
	}

	chat.appendFollowUp(request.InvalidOutput)
	return chat, nil
}

// newProbeChat returns the cheapest request that shows whether a model answers.
// It keeps the routing parameters in defaults, and drops those that add tokens or constrain the answer.
func newProbeChat(defaults Fields) *Chat {
	params := maps.Clone(defaults)
	for _, name := range []string{
		"system", "n", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "output_config",
		"thinking", "prediction", "web_search_options", "plugins", MaxCompletionTokens,
	} {
		delete(params, name)
	}
	params[MaxTokens] = json.RawMessage("16") // This is the smallest limit that every provider accepts.
	chat := &Chat{Params: params, Messages: []Fields{NewMessage("user", jsonx.String(ProbePrompt))}, isProbe: true}
	chat.relay.chat = chat
	return chat
}

// parseInput returns userText if the step has a prompt or the job's input is a string, and jobFields if the input
// is an object with "messages". Both are nil for any other input.
func parseInput(request Request) (userText json.RawMessage, jobFields Fields) {
	if request.Prompt != nil {
		return jsonx.String(*request.Prompt), nil
	}
	input := bytes.TrimSpace(request.Input)
	if IsString(input) {
		return input, nil
	}
	if jsonx.Unmarshal(input, &jobFields) != nil || jobFields["messages"] == nil {
		return nil, nil
	}
	return nil, jobFields
}

// setMessages sets c.Messages, and removes "messages" from c.Params.
// A prompt in userText takes precedence over that parameter, which takes precedence over any other userText.
func (c *Chat) setMessages(userText json.RawMessage, isPrompt bool) error {
	messages := c.Params.Remove("messages")
	if isPrompt || userText != nil && messages == nil {
		c.Messages = []Fields{NewMessage("user", userText)}
		return nil
	}
	if messages == nil {
		return &job.Failure{
			Verdict:          job.Reject,
			UnsupportedInput: true,
			Message:          `the input is neither a string nor an object with "messages": send one of those, or give the step a prompt`,
		}
	}

	if err := jsonx.Unmarshal(messages, &c.Messages); err != nil || len(c.Messages) == 0 {
		return newRejectFailure(`"messages" must be a list of one or more objects such as {"role": "user", "content": "Hello"}`)
	}
	for i, message := range c.Messages {
		if !IsString(message["role"]) {
			return newRejectFailure(fmt.Sprintf(`message %d needs a "role", such as "user"`, i+1))
		}
	}
	return nil
}

// applyOverrides copies the parameters in overrides to f. A null or an empty list of tools unsets a parameter.
// Either name of the token limit replaces both, and the model and streaming parameters are ignored.
func (f Fields) applyOverrides(overrides Fields) error {
	for _, name := range []string{MaxTokens, MaxCompletionTokens} {
		if IsNull(overrides[name]) {
			continue
		}
		// A template renders a number as a string, and a spreadsheet may export 8 as 8.0.
		limit, err := strconv.ParseFloat(string(bytes.Trim(overrides[name], `"`)), 64)
		if err != nil || limit < 1 || limit > 1<<31 || limit != float64(int64(limit)) {
			return fmt.Errorf("%s must be an integer between 1 and %d", name, int64(1<<31))
		}
		delete(f, MaxTokens)
		delete(f, MaxCompletionTokens)
		f[name] = strconv.AppendInt(nil, int64(limit), 10)
	}

	for name, value := range overrides {
		switch {
		case slices.Contains([]string{MaxTokens, MaxCompletionTokens, "model", "stream", "stream_options"}, name):
		case IsNull(value), name == "tools" && string(value) == "[]":
			delete(f, name)
		case name == "system" && !IsString(value) && value[0] != '[':
			return fmt.Errorf("%s must be a string or a list of content parts", name)
		default:
			f[name] = value
		}
	}
	return nil
}

func (f Fields) hasTokenLimit() bool {
	return !IsNull(f[MaxTokens]) || !IsNull(f[MaxCompletionTokens])
}

// GetUserLimit returns the token limit that the job, the step or the component sets, or 0 if none does.
func (c *Chat) GetUserLimit() int64 {
	// applyOverrides leaves at most one of the two set.
	limit, _ := strconv.ParseInt(string(c.Params[MaxTokens])+string(c.Params[MaxCompletionTokens]), 10, 64)
	return limit
}

// getChoiceCount returns the parameter n, which is the number of answers. Servers also accept forms such as 8.0 and "8".
func (c *Chat) getChoiceCount() int {
	return int(max(parseCount(gjson.ParseBytes(c.Params["n"])), 1))
}

// VisitTexts calls visit with the encoded text of each content part and the encoded tool calls of each message,
// either of which may be nil. It returns the number of parts without text, such as images.
func (c *Chat) VisitTexts(visit func(json.RawMessage)) (attachmentCount int) {
	for _, message := range c.Messages {
		visit(message["tool_calls"])
		parts, _ := ParseContent(message["content"])
		for _, part := range parts {
			visit(part.Text)
			if part.Text == nil {
				attachmentCount++
			}
		}
	}
	return attachmentCount
}
