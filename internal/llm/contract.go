package llm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/schema"
	"github.com/holdfast/holdfast/job"
)

// Contract is what a request's parameters demand of its answer. Servers may ignore them, so Holdfast checks.
// The zero value accepts any text and no tool call.
type Contract struct {
	// format is the schema of the response_format, or nil if the answer need not be JSON.
	format *schema.Schema
	// functions holds the schema of each function's arguments, which is nil for a function without one.
	functions map[string]*schema.Schema
	hasTools  bool
	choice    toolChoice
}

// ToolCall is the part of a tool call that a Contract checks. MessageToolCall is the JSON form.
type ToolCall struct {
	Name, Arguments string
	// IsCustom marks a call to a custom tool, whose input is free text.
	IsCustom bool
}

type toolChoice struct {
	isForbidden, isRequired bool
	// allowedNames is nil if any tool may be called.
	allowedNames []string
}

func parseToolChoice(parameters Fields) toolChoice {
	given := gjson.ParseBytes(parameters["tool_choice"])
	if given.Type == gjson.Null && parameters["functions"] != nil {
		given = gjson.ParseBytes(parameters["function_call"])
	}
	if !given.IsObject() {
		return toolChoice{isForbidden: given.Str == "none", isRequired: given.Str == "required"}
	}
	if name := getToolName(given); name != "" {
		return toolChoice{isRequired: true, allowedNames: []string{name}}
	}
	choice := toolChoice{isRequired: given.Get("allowed_tools.mode").Str == "required"}
	for _, tool := range given.Get("allowed_tools.tools").Array() {
		choice.allowedNames = append(choice.allowedNames, getToolName(tool))
	}
	return choice
}

func getToolName(tool gjson.Result) string {
	return cmp.Or(tool.Get("function.name").Str, tool.Get("custom.name").Str, tool.Get("name").Str)
}

// GetFormatSchema returns the schema that the response_format in parameters demands, or nil if it does not demand JSON.
func GetFormatSchema(parameters Fields) json.RawMessage {
	format := gjson.ParseBytes(parameters["response_format"])
	if formatType := format.Get("type").Str; formatType != "json_object" && formatType != "json_schema" {
		return nil
	}
	for _, path := range []string{"json_schema.schema", "schema"} { // llama.cpp uses the second path.
		if source := format.Get(path); source.Type != gjson.Null {
			return json.RawMessage(source.Raw)
		}
	}
	return json.RawMessage(`{"type":"object"}`)
}

// GetAnswerParameters returns the parameters of a job's input that demand JSON or a tool call, or nil if there are none.
func GetAnswerParameters(input json.RawMessage) Fields {
	// These end response_format, tool_choice and function_call. A search is fastest if its first byte is rare in text.
	mayDemand := slices.ContainsFunc([]string{`_format"`, `_choice"`, `_call"`}, func(name string) bool {
		return bytes.Contains(input, []byte(name))
	})
	var fields Fields
	if !mayDemand || jsonx.Unmarshal(input, &fields) != nil {
		return nil
	}
	if GetFormatSchema(fields) == nil && !parseToolChoice(fields).isRequired {
		return nil
	}

	answerParameters := []string{"response_format", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"}
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		return !slices.Contains(answerParameters, name) || !isParameter(name, fields)
	})
	return fields
}

// NewContract compiles the schemas in parameters. It fails if one is invalid, because no answer could then be checked.
func NewContract(parameters Fields) (Contract, error) {
	contract := Contract{choice: parseToolChoice(parameters), hasTools: parameters["tools"] != nil || parameters["functions"] != nil}
	if source := GetFormatSchema(parameters); source != nil {
		format, err := schema.CompileFromRequest(string(source))
		if err != nil {
			return Contract{}, fmt.Errorf("the schema in response_format cannot be compiled: %w", err)
		}
		contract.format = format
	}
	if !contract.hasTools {
		return contract, nil
	}

	contract.functions = map[string]*schema.Schema{}
	for _, name := range gjson.GetBytes(parameters["tools"], "#.native.*.name").Array() {
		contract.functions[name.Str] = nil
	}
	toolFunctions := gjson.GetBytes(parameters["tools"], "#.function").Array()
	legacyFunctions := gjson.ParseBytes(parameters["functions"]).Array()
	for _, function := range slices.Concat(toolFunctions, legacyFunctions) {
		name := function.Get("name").Str
		if name == "" {
			continue
		}
		contract.functions[name] = nil
		if source := function.Get("parameters"); source.Type != gjson.Null {
			arguments, err := schema.CompileFromRequest(source.Raw)
			if err != nil {
				return Contract{}, fmt.Errorf("the parameters schema of tool %q cannot be compiled: %w", job.TruncateString(name, 100), err)
			}
			contract.functions[name] = arguments
		}
	}
	return contract, nil
}

// CheckText checks an answer that has no tool call. It returns text or, if JSON is demanded, the JSON value in text.
// Its error is sent to the model in a repair.
func (c Contract) CheckText(text string) (string, error) {
	switch {
	case c.choice.isRequired:
		return "", errors.New("the answer must be a call to " + cmp.Or(strings.Join(c.choice.allowedNames, " or "), "a tool"))
	case strings.TrimSpace(text) == "":
		return "", errors.New("the answer is empty")
	case c.format == nil:
		return text, nil
	}
	value, err := schema.Extract(text)
	if err != nil {
		return "", fmt.Errorf("the answer is %w", err)
	}
	if err := c.format.Validate(value); err != nil {
		return "", fmt.Errorf("the answer does not meet the schema: %w", err)
	}
	return string(value), nil
}

// CheckCalls checks the tool calls of an answer that has at least one. Its error is sent to the model in a repair.
func (c Contract) CheckCalls(calls []ToolCall) error {
	switch {
	case c.choice.isForbidden:
		return errors.New("the answer must be text, with no tool call")
	case !c.hasTools:
		return errors.New("the answer must be text, as there are no tools to call")
	}
	for _, call := range calls {
		if err := c.checkCall(call); err != nil {
			return err
		}
	}
	return nil
}

func (c Contract) checkCall(call ToolCall) error {
	name := job.TruncateString(call.Name, 100)
	argumentsSchema, isKnown := c.functions[call.Name]
	switch {
	case !call.IsCustom && !isKnown && len(c.functions) > 0:
		return fmt.Errorf("there is no tool %q, only %s", name, strings.Join(slices.Sorted(maps.Keys(c.functions)), ", "))
	case c.choice.allowedNames != nil && !slices.Contains(c.choice.allowedNames, call.Name):
		return fmt.Errorf("the answer must be a call to %s, not to %s", strings.Join(c.choice.allowedNames, " or "), name)
	case call.IsCustom:
		return nil
	}
	arguments, err := job.CompactJSON([]byte(call.Arguments))
	if err != nil || arguments[0] != '{' {
		return fmt.Errorf("the arguments for %s are not a valid JSON object", name)
	}
	if argumentsSchema == nil {
		return nil
	}
	if err := argumentsSchema.Validate(arguments); err != nil {
		return fmt.Errorf("the arguments for %s do not meet its schema: %w", name, err)
	}
	return nil
}
