// Package openai is the wire format of OpenAI's chat completions API.
//
// Codec encodes the requests that Holdfast sends to such a server, and decodes its replies.
// EncodeCompletion and StreamEncoder write the replies that Holdfast itself sends to a client.
package openai

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// These are the server types, which differ in the parameters that they accept.
const (
	ServerOpenAI     = "openai"
	ServerAzure      = "azure"
	ServerOllama     = "ollama"
	ServerCompatible = "compatible"
)

var (
	azureHostPattern    = regexp.MustCompile(`\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)$`)
	azureVersionPattern = regexp.MustCompile(`[?&]api-version=(20[^&]*)`)
)

// DetectServer returns the server type that baseURL suggests.
func DetectServer(baseURL string) string {
	host, port := llm.ParseHost(baseURL)
	switch {
	case strings.HasSuffix("."+host, ".api.openai.com"):
		return ServerOpenAI
	case azureHostPattern.MatchString(host), strings.Contains(baseURL, "/openai/deployments/"):
		return ServerAzure
	case port == "11434":
		return ServerOllama
	}
	return ServerCompatible
}

// Codec implements llm.Codec for one model on one server.
type Codec struct {
	encodedModel json.RawMessage
	// limitName is the name of the token limit that the server honours. It is empty if the server honours both.
	limitName string
	origin    string
	// isOpenAIService means OpenAI or Azure, which refuse the members that other servers define.
	isOpenAIService, isOllama, isGemini, isDeepSeek   bool
	isReasoningModel, reasonsByDefault, acceptsSchema bool
}

// NewCodec returns the Codec for model on the server at baseURL, whose type is server.
func NewCodec(model, server, baseURL string) *Codec {
	host, _ := llm.ParseHost(baseURL)
	modelName := path.Base(strings.ToLower(model)) // Gateways put the vendor before a slash.
	codec := &Codec{
		encodedModel:     jsonx.String(model),
		origin:           llm.ComputeOrigin(baseURL),
		isOpenAIService:  server == ServerOpenAI || server == ServerAzure,
		isOllama:         server == ServerOllama,
		isGemini:         strings.HasPrefix(modelName, "gemini-"),
		isDeepSeek:       host == "api.deepseek.com" || strings.HasPrefix(modelName, "deepseek-v4"),
		isReasoningModel: IsReasoningModel(model),
		reasonsByDefault: reasonsByDefaultPattern.MatchString(model),
		acceptsSchema:    AcceptsSchema(model, server),
	}

	azureVersion := azureVersionPattern.FindStringSubmatch(baseURL)
	switch {
	case server == ServerAzure && azureVersion != nil && azureVersion[1] < "2024-09":
		codec.limitName = llm.MaxTokens
	case codec.isOpenAIService, reasoningModelPattern.MatchString(model):
		codec.limitName = llm.MaxCompletionTokens
	case codec.isOllama, !openAIModelPattern.MatchString(model):
		codec.limitName = llm.MaxTokens
	}
	return codec
}

// GetTokenLimit implements llm.Codec.
func (*Codec) GetTokenLimit(chat *llm.Chat) int64 {
	return cmp.Or(chat.GetUserLimit(), chat.FallbackLimit)
}

// GetLargestTokenLimit implements llm.Codec.
func (*Codec) GetLargestTokenLimit() int64 { return llm.LargestAnswerTokens }

// EncodeRequest implements llm.Codec.
func (c *Codec) EncodeRequest(chat *llm.Chat) ([]byte, error) {
	body := maps.Clone(chat.Params)
	if _, err := llm.RemoveNativeParameters(body, llm.APIChat); err != nil {
		return nil, err
	}
	if chat.GetUserLimit() == 0 && chat.FallbackLimit > 0 {
		body[llm.MaxTokens] = strconv.AppendInt(nil, chat.FallbackLimit, 10)
	}
	if c.limitName != "" {
		limit := slices.Concat(body.Remove(llm.MaxTokens), body.Remove(llm.MaxCompletionTokens)) // At most one is set.
		body[c.limitName] = limit
	}
	if c.reasonsByDefault && body["tools"] != nil && body["reasoning_effort"] == nil {
		body["reasoning_effort"] = jsonx.String("none")
	}
	AdaptParameters(chat, body, c.isReasoningModel, c.acceptsSchema)

	var err error
	body["tools"], err = removeNativeMembers(body["tools"])
	if err != nil {
		return nil, err
	}
	body["messages"], err = c.encodeMessages(chat)
	if err != nil {
		return nil, err
	}
	body["model"] = c.encodedModel
	return body.Encode(), nil
}

// AdaptParameters removes from parameters what the model would refuse in either of OpenAI's APIs, and adds the step's
// schema if the model enforces it. It may add instructions to chat in place of a parameter.
func AdaptParameters(chat *llm.Chat, parameters llm.Fields, isReasoningModel, acceptsSchema bool) {
	if string(parameters["n"]) == "1" { // Some models refuse even this default.
		delete(parameters, "n")
	}
	if isReasoningModel && parameters.GetString("reasoning_effort") != "none" {
		parameters.MoveMembers("temperature", "top_p", "frequency_penalty", "presence_penalty")
	}
	chat.ReplaceForcedTool(parameters, true)

	const format = `{"type":"json_schema","json_schema":{"name":"answer","strict":true,"schema":%s}}`
	switch {
	case chat.FormatSchema != nil && !chat.UseFeature(llm.FeatureEnforcedSchema):
		delete(parameters, "response_format")
		chat.AppendSchemaInstruction(chat.FormatSchema)
	case acceptsSchema && parameters["response_format"] == nil && llm.IsPortableSchema(chat.StepSchema) &&
		chat.UseFeature(llm.FeatureEnforcedSchema):
		parameters["response_format"] = fmt.Appendf(nil, format, chat.StepSchema)
	}
}

// DecodeReply implements llm.Codec.
func (c *Codec) DecodeReply(chat *llm.Chat, body string, usage job.Usage) ([]llm.Answer, *job.Failure) {
	reply := gjson.Parse(body)
	replyMembers := llm.CollectOtherMembers(reply, "id", "object", "created", "model", "choices", "usage")
	isOllama := c.isOllama || replyMembers.GetString("system_fingerprint") == "fp_ollama"
	if isOllama && isPromptTruncated(chat, usage.InputTokens) {
		const format = "the prompt is too long: Ollama read only %d tokens of it (raise OLLAMA_CONTEXT_LENGTH)"
		return nil, &job.Failure{Verdict: job.Fallback, Message: fmt.Sprintf(format, usage.InputTokens)}
	}

	var answers []llm.Answer
	for _, choice := range reply.Get("choices").Array() {
		answer, failure := c.decodeChoice(choice)
		if failure != nil {
			return nil, failure
		}
		answers = append(answers, answer)
	}
	if len(answers) == 0 {
		return nil, llm.NewBadReplyFailure("the reply has no choices")
	}
	answers[0].Extras.Reply = replyMembers
	return answers, nil
}

func (c *Codec) decodeChoice(choice gjson.Result) (llm.Answer, *job.Failure) {
	encodedMessage := choice.Get("message")
	message := encodedMessage.Map()
	if message["refusal"].Str != "" {
		return llm.Answer{}, llm.NewRefusalFailure(message["refusal"].Str)
	}

	// OpenRouter reports "stop" for an upstream's reason that it has no name for.
	finishReason := choice.Get("finish_reason").Str
	nativeReason := choice.Get("native_finish_reason").Str
	if llm.ParseStopCause(finishReason) == llm.StopComplete && llm.ParseStopCause(nativeReason) != llm.StopUnknown {
		finishReason = nativeReason
	}
	if failure := llm.GetStopFailure(finishReason); failure != nil {
		return llm.Answer{}, failure
	}

	answer := llm.Answer{Text: llm.JoinText(message["content"]), IsTruncated: llm.ParseStopCause(finishReason) == llm.StopTokenLimit}
	if len(message) == 0 && !answer.IsTruncated {
		return llm.Answer{}, llm.NewBadReplyFailure("the reply has no message")
	}

	calls := message["tool_calls"].Array()
	if legacyCall := message["function_call"]; len(calls) == 0 && legacyCall.IsObject() {
		calls = append(calls, gjson.Parse(`{"function":`+legacyCall.Raw+`}`))
	}
	for _, call := range calls {
		answer.ToolCalls = append(answer.ToolCalls, decodeToolCall(call))
	}

	answer.Extras = llm.Extras{
		API:     llm.APIChat,
		Choice:  llm.CollectOtherMembers(choice, "index", "message", "finish_reason"),
		Message: llm.CollectOtherMembers(encodedMessage, "role", "content", "refusal", "tool_calls", "function_call"),
	}
	answer.Extras.Annotations = answer.Extras.Message.Remove("annotations")
	answer.State = c.getState(answer)
	return answer, nil
}

// getState returns the reasoning state of answer, which is in its extras and its tool calls, or nil if it has none.
func (c *Codec) getState(answer llm.Answer) llm.Fields {
	if len(answer.ToolCalls) == 0 {
		return nil
	}
	state := maps.Clone(answer.Extras.Message).MoveMembers(llm.ChatStateMembers...)
	if len(state) == 0 && answer.ToolCalls[0].ExtraContent == nil {
		return nil
	}
	maps.Copy(state, llm.ProviderState{API: llm.APIChat, Origin: c.origin}.ToMembers())
	return state
}

func decodeToolCall(encoded gjson.Result) llm.MessageToolCall {
	id := encoded.Get("id").String()
	call := llm.NewFunctionCall(id, encoded.Get("function.name").Str, encoded.Get("function.arguments").String())
	if custom := encoded.Get("custom"); custom.IsObject() {
		call = llm.MessageToolCall{ID: id, Type: "custom", Custom: json.RawMessage(custom.Raw)}
	}
	if extraContent := encoded.Get("extra_content"); extraContent.IsObject() {
		call.ExtraContent = json.RawMessage(extraContent.Raw)
	}
	return call
}
