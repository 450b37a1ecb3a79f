package llm

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// API names a wire protocol.
type API string

// The protocols that Holdfast calls and serves.
const (
	APIChat      API = "chat"
	APIResponses API = "responses"
	APIMessages  API = "messages"
)

// Native is the name of the member in which a request, message, content part, tool or tool call keeps what has no
// equivalent in the chat API, as {"<API>": {members}}. Only a provider of that API is sent those members.
// It is also the type of a part or a tool, and the role of a message, that has no equivalent at all.
const Native = "native"

// SetNative stores members as the native members of f, unless there are none.
func (f Fields) SetNative(api API, members Fields) {
	if len(members) > 0 {
		f[Native] = Fields{string(api): members.Encode()}.Encode()
	}
}

// GetNative returns the members for api in native, which is the value of a Native member. It returns nil if there are none.
func GetNative(native json.RawMessage, api API) Fields {
	if len(native) == 0 {
		return nil
	}
	return ParseFields([]byte(gjson.GetBytes(native, string(api)).Raw))
}

// MergeNative copies the members for api in native to f, and returns f.
func (f Fields) MergeNative(native json.RawMessage, api API) Fields {
	maps.Copy(f, GetNative(native, api))
	return f
}

// NewNativeObject returns the part or tool that stands for original, which only api has.
func NewNativeObject(api API, original Fields) Fields {
	wrapper := Fields{"type": jsonx.String(Native)}
	wrapper.SetNative(api, original)
	return wrapper
}

// UnwrapNative returns the original in native, which is the Native member of a result of NewNativeObject.
// If the original belongs to another API than api, the error is a *job.Failure.
func UnwrapNative(native json.RawMessage, api API) (json.RawMessage, error) {
	original := gjson.GetBytes(native, string(api))
	if !original.IsObject() {
		return nil, NewUnsupportedFailure(api, "%q, which only the request's own API has", gjson.GetBytes(native, "*.type").Str)
	}
	return json.RawMessage(original.Raw), nil
}

// optionalNativeParameters lists the native parameters without which a request has the same meaning.
var optionalNativeParameters = []string{
	"anthropic_beta", "cache_control", "context_management", "metadata", "output_config", "service_tier", "speed", "thinking", "top_k",
	"background", "client_metadata", "include", "max_tool_calls", "previous_response_id", "reasoning", "store", "text", "top_logprobs",
	"truncation", "prompt_cache_options",
}

// RemoveNativeParameters deletes the Native member of parameters, and returns its members for api.
// It fails with a *job.Failure if the request depends on a parameter of another API.
func RemoveNativeParameters(parameters Fields, api API) (Fields, error) {
	native := parameters.Remove(Native)
	for sourceAPI, members := range gjson.ParseBytes(native).ForEach {
		for name := range members.ForEach {
			if sourceAPI.Str != string(api) && !slices.Contains(optionalNativeParameters, name.Str) {
				return nil, NewUnsupportedFailure(api, "the parameter %q", name.Str)
			}
		}
	}
	return GetNative(native, api), nil
}

// NewUnsupportedFailure returns the failure for a feature that api lacks and another provider may have.
func NewUnsupportedFailure(api API, format string, args ...any) error {
	names := map[API]string{APIChat: "The chat completions API", APIResponses: "The Responses API", APIMessages: "Anthropic"}
	feature := job.TruncateString(fmt.Sprintf(format, args...), 300)
	return &job.Failure{Verdict: job.Fallback, Message: names[api] + " does not support " + feature}
}
