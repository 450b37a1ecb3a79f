package llm

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
)

// BytesPerToken is the average size of a token that estimates assume.
const BytesPerToken = 4

// EstimateTextTokens returns roughly how many tokens a text of byteCount bytes has, rounded down.
// To round up, add BytesPerToken-1 to byteCount.
func EstimateTextTokens(byteCount int) int { return byteCount / BytesPerToken }

// EstimateTokens returns roughly how many tokens request sends, and the token limit of its answer or 0.
// Both are 0 for a request that cannot be sent.
func (c *Client) EstimateTokens(request Request) (input, maxOutput int64) {
	chat, err := NewChat(c.Defaults, request)
	if err != nil {
		return 0, 0
	}

	const tokensPerMessage, tokensPerAttachment = 4, 1000
	byteCount := len(chat.StepSchema) + len(chat.Params["tools"]) + len(chat.Params["response_format"])
	attachmentCount := chat.VisitTexts(func(text json.RawMessage) { byteCount += len(text) })
	tokens := EstimateTextTokens(byteCount) + tokensPerMessage*len(chat.Messages) + tokensPerAttachment*attachmentCount
	return int64(tokens), c.Codec.GetTokenLimit(chat)
}

// TokenBound is the most that one call can be billed for. The fields have the meanings of those of handlers.TokenBound.
type TokenBound struct {
	InputTokens        int64
	FixedOutputTokens  int64
	LimitedAnswerCount int64
	LargestLimit       int64
	OutputUnbounded    bool
	WritesHourCache    bool
	ServiceTier        string
}

const (
	// LargestAnswerTokens is the longest answer that current models can write.
	LargestAnswerTokens = 128 << 10
	// largestContextTokens bounds input whose size the request does not show, such as a PDF or a web search.
	largestContextTokens = 1 << 20
	// largestImageTokens is the highest count that a current model bills for one image.
	largestImageTokens = 50_000
	// A server's chat template adds tokens to the request, to each message, and for tool use.
	requestFramingTokens = 64
	messageFramingTokens = 16
	toolFramingTokens    = 1024
)

// GetTokenBound returns the bound for request, or the zero bound if request cannot be sent.
func (c *Client) GetTokenBound(request Request) TokenBound {
	chat, err := NewChat(c.Defaults, request)
	if err != nil {
		return TokenBound{}
	}

	answerCount := max(int64(chat.getChoiceCount()), parseCount(gjson.ParseBytes(chat.Params["best_of"])))
	bound := TokenBound{
		InputTokens:     chat.getInputTokenBound(),
		WritesHourCache: chat.mentionsHourCache(),
		ServiceTier:     cmp.Or(getSpeedTier(DecodeString(chat.Params["speed"])), DecodeString(chat.Params["service_tier"])),
	}
	if chat.GetUserLimit() > 0 {
		bound.FixedOutputTokens = answerCount * chat.GetUserLimit()
		return bound
	}

	// A codec may add a thinking budget to the fallback limit. That addition is the fixed part of the output.
	chat.FallbackLimit = 1
	bound.FixedOutputTokens = answerCount * (c.Codec.GetTokenLimit(chat) - chat.FallbackLimit)
	bound.LimitedAnswerCount = answerCount
	bound.LargestLimit = c.Codec.GetLargestTokenLimit()
	return bound
}

// getInputTokenBound counts one token for each byte of text, because no token is shorter than a byte.
func (c *Chat) getInputTokenBound() int64 {
	// Either schema may be sent twice: in a message and as a parameter.
	tokens := requestFramingTokens + len(c.FormatSchema) + len(c.StepSchema)
	for _, value := range c.Params {
		tokens += len(value)
	}
	if c.Params["tools"] != nil || c.Params["functions"] != nil {
		tokens += toolFramingTokens
	}

	hasUnsizedInput := c.Params["web_search_options"] != nil || c.Params["plugins"] != nil
	for _, message := range c.Messages {
		tokens += messageFramingTokens
		for name, value := range message {
			if name != "content" {
				tokens += len(value)
			}
		}
		parts, _ := ParseContent(message["content"])
		for _, part := range parts {
			switch {
			case part.Text != nil || part.Refusal != nil:
				tokens += len(part.Text) + len(part.Refusal)
			case part.ImageURL != nil:
				tokens += largestImageTokens
			default:
				hasUnsizedInput = true
			}
		}
	}
	if hasUnsizedInput {
		tokens = max(tokens, largestContextTokens)
	}
	return int64(tokens)
}

func (c *Chat) mentionsHourCache() bool {
	for _, fields := range append([]Fields{c.Params}, c.Messages...) {
		for _, value := range fields {
			if bytes.Contains(value, []byte(`"1h"`)) {
				return true
			}
		}
	}
	return false
}

// GetHTTPTokenBound returns the bound for a request to an endpoint whose format is unknown, so that no token limit can be
// added to it. It reads the usual parameter names from encodedArguments, from which request was built.
func GetHTTPTokenBound(request httpclient.Request, encodedArguments json.RawMessage) TokenBound {
	bound := TokenBound{InputTokens: int64(requestFramingTokens + len(request.Body) + len(request.URL.RequestURI()))}
	arguments := gjson.ParseBytes(encodedArguments)
	for _, name := range []string{MaxTokens, MaxCompletionTokens, "max_output_tokens"} {
		bound.FixedOutputTokens = max(bound.FixedOutputTokens, parseCount(arguments.Get(name)))
	}
	bound.FixedOutputTokens *= max(parseCount(arguments.Get("n")), 1)
	bound.OutputUnbounded = bound.FixedOutputTokens == 0
	bound.ServiceTier = arguments.Get("service_tier").Str
	return bound
}
