// Package anthropic is the wire format of Anthropic's messages API.
//
// Its Codec translates an llm.Chat, which is in OpenAI's terms, into a request, and the reply into an llm.Answer.
// A request that cannot be translated without changing its meaning fails with the verdict job.Fallback.
// DecodeRequest, EncodeMessage and StreamEncoder serve the API to clients.
package anthropic

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// DefaultVersion is the API version of a component that sets none. Versions are dates, and compare as strings.
const DefaultVersion = "2026-10-21"

// The API requires a token limit. If the user sets none, the limit starts at initialTokenLimit and doubles with each
// truncated answer, up to largestTokenLimit, which is the most that the API serves without streaming.
const (
	initialTokenLimit = 4096
	largestTokenLimit = 21333
)

var (
	// samplingModelPattern matches the models that accept sampling parameters in API versions before DefaultVersion.
	samplingModelPattern = regexp.MustCompile(`^claude-(3|[a-z]+-4(-[0-6])?(-\d{8})?$)`)
	// schemalessModelPattern matches the models that accept no JSON Schema.
	schemalessModelPattern = regexp.MustCompile(`claude-(3|[a-z]+-4(-[01])?(-\d{8})?$)`)
	// effortlessModelPattern matches the models that accept no effort.
	effortlessModelPattern = regexp.MustCompile(`claude-(3|(haiku|sonnet)-4-5|[a-z]+-4(-[01])?(-\d{8})?$)`)
	// alwaysThinkingModelPattern matches the models that accept neither disabled thinking nor a forced tool.
	alwaysThinkingModelPattern = regexp.MustCompile(`claude-(fable-|[a-z]+-(5-[5-9]|[6-9])($|\D))`)
)

// VertexMethod ends the path of an unstreamed request to Vertex.
const VertexMethod = ":rawPredict"

// Settings describe one model on one server.
type Settings struct {
	Model, Version, BaseURL string
	// IsVertex means that the model is in the URL, and the version in the body.
	IsVertex bool
	// Defaults holds the component's params. They were written for this provider, so unknown ones among them are sent too.
	Defaults llm.Fields
}

// Codec implements llm.Codec for one model on one server.
type Codec struct {
	encodedModel json.RawMessage
	version      string
	defaults     llm.Fields

	acceptsSampling, acceptsSchema, acceptsEffort, alwaysThinks bool
	isAnthropicHost, isVertex                                   bool
}

// NewCodec returns the Codec for settings.
func NewCodec(settings Settings) *Codec {
	host, _ := llm.ParseHost(settings.BaseURL)
	model, _, _ := strings.Cut(settings.Model, "@") // Vertex appends a date.
	return &Codec{
		encodedModel:    jsonx.String(settings.Model),
		version:         settings.Version,
		defaults:        settings.Defaults,
		acceptsSampling: settings.Version < DefaultVersion && samplingModelPattern.MatchString(model),
		acceptsSchema:   !schemalessModelPattern.MatchString(model),
		acceptsEffort:   !effortlessModelPattern.MatchString(model),
		alwaysThinks:    alwaysThinkingModelPattern.MatchString(model),
		isAnthropicHost: host == "api.anthropic.com",
		isVertex:        settings.IsVertex,
	}
}

// GetTokenLimit implements llm.Codec. It adds the thinking budget to a limit that the user did not set.
func (*Codec) GetTokenLimit(chat *llm.Chat) int64 {
	thinkingBudget := gjson.GetBytes(chat.Params["thinking"], "budget_tokens").Int()
	defaultLimit := min(int64(initialTokenLimit)<<min(chat.TruncationCount, 3), largestTokenLimit)
	if chat.IsLive {
		defaultLimit = largestTokenLimit
	}
	return cmp.Or(chat.GetUserLimit(), thinkingBudget+cmp.Or(chat.FallbackLimit, defaultLimit))
}

// GetLargestTokenLimit implements llm.Codec.
func (*Codec) GetLargestTokenLimit() int64 { return largestTokenLimit }

// DecodeReply implements llm.Codec.
func (*Codec) DecodeReply(_ *llm.Chat, body string, _ job.Usage) ([]llm.Answer, *job.Failure) {
	reply := gjson.Parse(body).Map()
	stopReason := reply["stop_reason"].Str
	if stopReason == "refusal" {
		details := reply["stop_details"]
		return nil, llm.NewRefusalFailure(cmp.Or(details.Get("explanation").Str, details.Get("category").Str))
	}
	if failure := llm.GetStopFailure(stopReason); failure != nil {
		return nil, failure
	}
	if !reply["content"].IsArray() {
		return nil, llm.NewBadReplyFailure("the reply has no content")
	}

	answer := llm.Answer{Text: llm.JoinText(reply["content"]), IsTruncated: llm.ParseStopCause(stopReason) == llm.StopTokenLimit}
	answer.Extras = llm.Extras{
		API:   llm.APIMessages,
		Reply: llm.CollectOtherMembers(gjson.Parse(body), "id", "type", "role", "model", "content", "stop_reason", "usage"),
	}
	decodeBlocks(reply["content"].Array(), &answer)
	return []llm.Answer{answer}, nil
}

// decodeBlocks sets the tool calls, the reasoning state, the annotations and the items of answer.
func decodeBlocks(blocks []gjson.Result, answer *llm.Answer) {
	state := llm.ProviderState{API: llm.APIMessages} // Any Claude model may be sent another's blocks, so there is no origin.
	var items, annotations []json.RawMessage
	textLength := 0
	isPlain := true
	for _, block := range blocks {
		blockType := block.Get("type").Str
		switch blockType {
		case "tool_use":
			answer.ToolCalls = append(answer.ToolCalls, llm.NewFunctionCall(block.Get("id").Str, block.Get("name").Str, block.Get("input").String()))
			continue
		case "thinking", "redacted_thinking":
			state.Items = append(state.Items, json.RawMessage(block.Raw))
		case "text":
			startIndex := textLength
			textLength += utf8.RuneCountInString(block.Get("text").Str)
			annotations = appendURLCitations(annotations, block, startIndex, textLength)
		}
		items = append(items, json.RawMessage(block.Raw))
		isPlain = isPlain && blockType == "text" && llm.CollectOtherMembers(block, "type", "text") == nil
	}

	if !isPlain {
		answer.Extras.Items = items
	}
	if annotations != nil {
		answer.Extras.Annotations = llm.EncodeList(annotations...)
	}
	if state.Items != nil {
		answer.State = state.ToMembers()
	}
}

// appendURLCitations appends the web citations of a text block, which spans the given characters, as annotations of the chat API.
func appendURLCitations(annotations []json.RawMessage, block gjson.Result, startIndex, endIndex int) []json.RawMessage {
	for _, citation := range block.Get("citations.#(url)#").Array() {
		details := llm.Fields{
			"url":         jsonx.String(citation.Get("url").Str),
			"title":       jsonx.String(citation.Get("title").Str),
			"start_index": llm.EncodeInteger(startIndex),
			"end_index":   llm.EncodeInteger(endIndex),
		}
		annotations = append(annotations, llm.Fields{"type": jsonx.String("url_citation"), "url_citation": details.Encode()}.Encode())
	}
	return annotations
}

// isExtraBlock reports whether a content block is neither text nor a call to one of the client's tools.
func isExtraBlock(block json.RawMessage) bool {
	blockType := gjson.GetBytes(block, "type").Str
	return blockType != "text" && blockType != "tool_use" && blockType != ""
}

// newUnsupportedFailure returns the failure for a feature that this API lacks and another provider may have.
func newUnsupportedFailure(format string, args ...any) error {
	return llm.NewUnsupportedFailure(llm.APIMessages, format, args...)
}
