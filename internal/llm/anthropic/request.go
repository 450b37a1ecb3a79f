package anthropic

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// EncodeRequest implements llm.Codec. Each translate function removes the parameters that it handles from remaining and
// writes their translations to body, so that no parameter is dropped by accident.
func (c *Codec) EncodeRequest(chat *llm.Chat) ([]byte, error) {
	remaining := maps.Clone(chat.Params)
	delete(remaining, llm.MaxTokens)
	delete(remaining, llm.MaxCompletionTokens)
	native, err := llm.RemoveNativeParameters(remaining, llm.APIMessages)
	if err != nil {
		return nil, err
	}
	maps.Copy(remaining, native.MoveMembers("thinking", "top_k", "output_config"))
	if betas := llm.DecodeString(native.Remove(betaParameter)); betas != "" {
		chat.Header = http.Header{"Anthropic-Beta": {betas}}
	}

	body := llm.Fields{"model": c.encodedModel, llm.MaxTokens: llm.EncodeInteger(c.GetTokenLimit(chat))}
	if c.isVertex {
		delete(body, "model")
		body["anthropic_version"] = jsonx.String(c.version)
	}
	c.translateSampling(remaining, body)
	chat.ReplaceForcedTool(remaining, !c.alwaysThinks)
	if err := translateTools(remaining, body); err != nil {
		return nil, err
	}
	if err := c.translateOutputConfig(chat, remaining, body); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(remaining)) {
		if err := c.translateParameter(name, remaining[name], body); err != nil {
			return nil, err
		}
	}
	maps.Copy(body, native)
	if chat.IsContinuation() && gjson.GetBytes(body["thinking"], "type").Str == "enabled" { // its budget may exceed the remaining limit
		delete(body, "thinking")
	}
	if err := translateMessages(chat, body); err != nil {
		return nil, err
	}
	return body.Encode(), nil
}

// translateSampling drops the sampling parameters, except those that an earlier API version and model accept.
func (c *Codec) translateSampling(remaining, body llm.Fields) {
	if c.acceptsSampling && remaining["thinking"] == nil {
		body["top_k"] = remaining["top_k"]
		body["temperature"] = remaining["temperature"]
		if remaining["temperature"] == nil { // The API rejects a request with both temperature and top_p.
			body["top_p"] = remaining["top_p"]
		} else if gjson.ParseBytes(remaining["temperature"]).Num > 1 {
			body["temperature"] = json.RawMessage("1")
		}
	}

	for _, name := range []string{
		"temperature", "top_p", "top_k", "min_p", "seed", "frequency_penalty", "presence_penalty", "repetition_penalty",
	} {
		delete(remaining, name)
	}
}

// translateParameter handles one parameter that does not depend on any other.
func (c *Codec) translateParameter(name string, value json.RawMessage, body llm.Fields) error {
	if llm.IsDefaultValue(name, value) {
		return nil
	}
	switch name + "=" + string(value[:min(len(value), 16)]) {
	case `service_tier="default"`:
		body[name] = jsonx.String("standard_only")
		return nil
	case `service_tier="auto"`, `service_tier="standard_only"`:
		body[name] = value
		return nil
	}

	switch name {
	case "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "prediction":
		// These are performance hints for OpenAI, which do not change the answer.
	case "stop":
		if llm.IsString(value) {
			value = llm.EncodeList(value)
		}
		body["stop_sequences"] = value
	case "user", "safety_identifier":
		body["metadata"] = llm.Fields{"user_id": value}.Encode()
	case "thinking", "stop_sequences", "cache_control", "container", "inference_geo", "speed":
		body[name] = value
	default:
		if _, isConfigured := c.defaults[name]; !isConfigured {
			return newUnsupportedFailure("the parameter %q", name)
		}
		body[name] = value
	}
	return nil
}

// translateOutputConfig handles output_config, reasoning_effort and response_format.
// A schema that Anthropic cannot enforce is added to the messages of chat, and the answer is checked against it.
func (c *Codec) translateOutputConfig(chat *llm.Chat, remaining, body llm.Fields) error {
	config := llm.Fields{}
	encodedConfig := remaining.Remove("output_config")
	if encodedConfig != nil && jsonx.Unmarshal(encodedConfig, &config) != nil {
		return newUnsupportedFailure("an output_config that is not an object")
	}

	c.translateEffort(chat, remaining, config)

	var enforcedSchema json.RawMessage
	if c.acceptsSchema && c.isAnthropicHost && config["format"] == nil && llm.IsPortableSchema(chat.StepSchema) &&
		chat.UseFeature(llm.FeatureEnforcedSchema) {
		enforcedSchema = chat.StepSchema
	}
	responseFormat := remaining.Remove("response_format")
	isNativeFormat := gjson.GetBytes(config["format"], "schema").Raw == string(chat.FormatSchema)
	formatType := gjson.GetBytes(responseFormat, "type").Str
	switch {
	case formatType == "" || formatType == "text":
	case chat.FormatSchema == nil:
		return newUnsupportedFailure("the response_format %q", formatType)
	case c.acceptsSchema && (isNativeFormat || llm.IsPortableSchema(chat.FormatSchema)) && chat.UseFeature(llm.FeatureEnforcedSchema):
		enforcedSchema = chat.FormatSchema
	default:
		delete(config, "format")
		chat.AppendSchemaInstruction(chat.FormatSchema)
	}

	if enforcedSchema != nil {
		config["format"] = llm.Fields{"type": jsonx.String("json_schema"), "schema": enforcedSchema}.Encode()
	}
	if len(config) > 0 {
		body["output_config"] = config.Encode()
	}
	return nil
}

// translateEffort handles reasoning_effort, and removes the effort in config and the disabled thinking that the model refuses.
func (c *Codec) translateEffort(chat *llm.Chat, remaining, config llm.Fields) {
	effort := remaining.Remove("reasoning_effort")
	switch llm.DecodeString(effort) {
	case "none":
		if remaining["thinking"] == nil {
			remaining["thinking"] = json.RawMessage(`{"type":"disabled"}`)
		}
	case "minimal":
		config["effort"] = jsonx.String("low")
	default:
		if effort != nil {
			config["effort"] = effort
		}
	}

	isThinkingDisabled := gjson.GetBytes(remaining["thinking"], "type").Str == "disabled"
	if isThinkingDisabled && (c.alwaysThinks || !chat.UseFeature(llm.FeatureDisabledThinking)) {
		delete(remaining, "thinking")
		config["effort"] = jsonx.String("low")
	}
	if config["effort"] != nil && (!c.acceptsEffort || !chat.UseFeature(llm.FeatureEffort)) {
		delete(config, "effort")
	}
}

// translateTools handles tools, tool_choice and parallel_tool_calls.
func translateTools(remaining, body llm.Fields) error {
	requestedTools := gjson.ParseBytes(remaining.Remove("tools"))
	requestedChoice := gjson.ParseBytes(remaining.Remove("tool_choice"))
	isSerial := string(remaining.Remove("parallel_tool_calls")) == "false"

	var tools []json.RawMessage
	for _, tool := range requestedTools.Array() {
		translated, err := translateTool(tool)
		if err != nil {
			return err
		}
		tools = append(tools, translated)
	}

	choice := llm.Fields{"type": jsonx.String("auto")}
	functionName := requestedChoice.Get("function.name")
	switch {
	case !requestedChoice.Exists(), requestedChoice.Str == "auto":
	case requestedChoice.Str == "none":
		choice["type"] = jsonx.String("none")
		isSerial = false
	case requestedChoice.Str == "required" && tools != nil:
		choice["type"] = jsonx.String("any")
	case functionName.Str != "" && tools != nil:
		choice["type"] = jsonx.String("tool")
		choice["name"] = json.RawMessage(functionName.Raw)
	default:
		return newUnsupportedFailure("the tool_choice %s with these tools", strings.TrimSpace(requestedChoice.Raw))
	}
	if isSerial {
		choice["disable_parallel_tool_use"] = json.RawMessage("true")
	}

	if tools == nil {
		return nil
	}
	body["tools"] = llm.EncodeList(tools...)
	if requestedChoice.Exists() || isSerial {
		body["tool_choice"] = choice.Encode()
	}
	return nil
}

func translateTool(tool gjson.Result) (json.RawMessage, error) {
	native := json.RawMessage(tool.Get(llm.Native).Raw)
	if tool.Get("type").Str == llm.Native {
		return llm.UnwrapNative(native, llm.APIMessages)
	}
	function := tool.Get("function").Map()
	if function["name"].Str == "" {
		return nil, newUnsupportedFailure("a tool of type %q with no function name", tool.Get("type").Str)
	}

	inputSchema := llm.Fields{}
	parameters := function["parameters"]
	if parameters.Type != gjson.Null && jsonx.Unmarshal([]byte(parameters.Raw), &inputSchema) != nil {
		return nil, newUnsupportedFailure("the tool %q, whose parameters are not a schema", function["name"].Str)
	}
	if inputSchema["type"] == nil {
		inputSchema["type"] = jsonx.String("object")
	}

	translated := llm.Fields{
		"name":          json.RawMessage(function["name"].Raw),
		"input_schema":  inputSchema.Encode(),
		"cache_control": json.RawMessage(tool.Get("cache_control").Raw),
	}
	if function["description"].Str != "" {
		translated["description"] = json.RawMessage(function["description"].Raw)
	}
	return translated.MergeNative(native, llm.APIMessages).Encode(), nil
}
