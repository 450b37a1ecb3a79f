// Package llm calls a language model and checks its answer, in the terms of OpenAI's chat API whichever provider serves it.
//
// Client.Call turns a Request into a Chat, which a Codec encodes in one provider's wire format. The Codec decodes the reply
// into Answers, which are checked against the Contract: the response format and tool choice that the request demands.
// A streamed reply is first assembled from its Deltas. Each codec's package also serves its API: it decodes a client's
// request into the chat form, and encodes a Result.
//
// A repair is a further call that shows the model its invalid answer. A withheld field is a field of a job's input that
// is not a request parameter, such as a column of a data set, and is therefore not sent.
package llm

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// Codec is the wire format of one provider.
type Codec interface {
	// EncodeRequest returns the body of an unstreamed request for chat. It may modify chat.
	EncodeRequest(chat *Chat) ([]byte, error)
	// EnableStreaming changes request, whose body EncodeRequest returned, to ask for a stream. It returns that stream's decoder.
	EnableStreaming(chat *Chat, request *httpclient.Request) StreamDecoder
	// DecodeReply returns the answers in body, which is valid JSON. Its result is discarded if the reply is an error.
	DecodeReply(chat *Chat, body string, usage job.Usage) ([]Answer, *job.Failure)
	// GetTokenLimit returns the token limit that chat is sent with, or 0 if it has none.
	GetTokenLimit(chat *Chat) int64
	// GetLargestTokenLimit returns the largest token limit that Holdfast may choose.
	GetLargestTokenLimit() int64
}

// Route is one API of a server.
type Route struct {
	Endpoint *httpclient.Endpoint
	Codec    Codec
}

// Client calls the model of one component. It is safe for concurrent use.
type Client struct {
	HTTP *httpclient.Client
	Route
	// Responses is the Responses API of a component that may use either it or Route, which is then the chat API. Otherwise it is nil.
	Responses *Route
	// PrefersResponses reports whether to try Responses first for a request.
	PrefersResponses func(*Chat) bool
	// Defaults holds the component's params. See NewDefaults.
	Defaults   Fields
	Credential *Credential
	// FixedHeader holds the headers that are added to every request and are not part of its idempotency key.
	FixedHeader http.Header
	// IdleTimeout is the longest silence after a stream's first token. Zero means that no call asks for a stream.
	IdleTimeout time.Duration

	refusals refusalCache
	// omitsOpeningTag means that the model's last answer started with reasoning that has only a closing tag.
	omitsOpeningTag atomic.Bool
}

// Reply is the result of a call. The fields have the meanings of those of handlers.Reply.
type Reply struct {
	Output         json.RawMessage
	Usage          job.Usage
	WithheldFields []string
	Extras         json.RawMessage
}

// Call gets one answer from the model. It sends the request again only after the server has refused it for a Feature,
// or for a key that has since been replaced. Its error is a *job.Failure.
func (c *Client) Call(ctx context.Context, request Request) (Reply, error) {
	refusedFeatures := c.refusals.getFeatures()
	if request.OnText != nil { // for a client that waits for its first token, streaming is worth another attempt
		refusedFeatures &^= FeatureStreaming
	}

	// refusedByServer omits the features that only a codec has refused, which says nothing about other requests.
	var refusedByServer Feature
	hasRefreshedKey := false
	for {
		chat, err := c.prepareChat(request)
		if err != nil {
			return Reply{}, err
		}
		chat.refusedFeatures = refusedFeatures

		call := exchange{client: c, chat: chat}
		reply, err := call.sendRequest(ctx, request.Call)
		reply.WithheldFields = chat.withheld
		switch {
		case err == nil:
			c.refusals.addFeatures(refusedByServer | call.refusedFeature)
			return reply, nil
		case call.refusedFeature != 0:
			refusedFeatures |= call.refusedFeature
			if call.request.URL != nil {
				refusedByServer |= call.refusedFeature
			}
		case call.isKeyRejected && !hasRefreshedKey && c.Credential.refreshKey(call.apiKey):
			hasRefreshedKey = true
		default:
			return reply, err
		}
	}
}

// prepareChat is NewChat for a call that is sent.
func (c *Client) prepareChat(request Request) (*Chat, error) {
	chat, err := NewChat(c.Defaults, request)
	if err != nil {
		return nil, err
	}
	chat.contract, err = NewContract(chat.Params)
	if err != nil {
		return nil, newRejectFailure(err.Error())
	}

	// Any other answer is held until it has been validated.
	isPlainText := chat.StepSchema == nil && chat.FormatSchema == nil && !chat.contract.choice.isRequired &&
		chat.getChoiceCount() == 1 && !chat.repairsToolCalls
	if isPlainText {
		chat.relay.onText = request.OnText
		chat.relay.onPrelude = request.OnPrelude
		chat.relay.expectsClosingTag = c.omitsOpeningTag.Load()
	}
	return chat, nil
}

// exchange is one HTTP request to a model, and its response.
type exchange struct {
	client *Client
	chat   *Chat
	route  Route
	// request and apiKey are what was sent.
	request httpclient.Request
	apiKey  string

	// refusedFeature is the feature that the request should not have used, or zero.
	refusedFeature Feature
	isKeyRejected  bool
}

// sendRequest encodes and sends x.chat, and decodes the response. Its error is a *job.Failure.
func (x *exchange) sendRequest(ctx context.Context, call httpclient.Call) (reply Reply, err error) {
	client := x.client
	x.route = client.selectRoute(x.chat)
	call.With, err = x.route.Codec.EncodeRequest(x.chat)
	if err != nil {
		x.refusedFeature = x.chat.usedFeatures & FeatureResponsesAPI // the chat API may support the request
		return Reply{}, err
	}
	x.request, err = x.route.Endpoint.BuildRequest(call)
	if err != nil {
		return Reply{}, err
	}
	maps.Copy(x.request.Header, client.FixedHeader)
	for name, values := range x.chat.Header {
		x.request.Header[name] = append(values, x.request.Header[name]...)
	}
	x.apiKey = client.Credential.addHeader(x.request.Header)

	var decoder StreamDecoder
	if client.IdleTimeout > 0 && !x.chat.isProbe && x.chat.UseFeature(FeatureStreaming) {
		decoder = x.route.Codec.EnableStreaming(x.chat, &x.request)
	}
	response, wasStreamed, err := x.receiveResponse(ctx, decoder)
	if err != nil {
		return Reply{}, err
	}

	reply, failure := x.readReply(response)
	if failure != nil {
		return reply, failure
	}
	if wasStreamed && reply.Usage == (job.Usage{}) { // the server may report usage only in an unstreamed reply
		x.refusedFeature = FeatureStreaming
	}
	return reply, nil
}

// selectRoute returns the API to which chat is sent.
func (c *Client) selectRoute(chat *Chat) Route {
	if c.Responses == nil {
		return c.Route
	}
	needsResponses := c.PrefersResponses(chat) || chat.refusedFeatures&FeatureChatAPI != 0
	if needsResponses && chat.UseFeature(FeatureResponsesAPI) {
		return *c.Responses
	}
	if !needsResponses {
		chat.UseFeature(FeatureChatAPI)
	}
	return c.Route
}

// receiveResponse sends x.request, and returns the response in its unstreamed form. decoder is nil if no stream was requested.
func (x *exchange) receiveResponse(ctx context.Context, decoder StreamDecoder) (response *httpclient.Response, wasStreamed bool, err error) {
	ctx, abortRequest := context.WithCancelCause(ctx)
	defer abortRequest(nil)
	httpResponse, err := x.client.HTTP.StartRequest(ctx, x.request)
	if err != nil {
		return nil, false, err
	}
	defer httpResponse.Body.Close()

	var failure *job.Failure
	wasStreamed = decoder != nil && httpResponse.StatusCode/100 == 2 && isEventStream(httpResponse)
	if wasStreamed {
		response = &httpclient.Response{Status: httpResponse.StatusCode, Header: httpResponse.Header}
		response.Body, failure = x.client.readStream(ctx, abortRequest, x.chat, decoder, httpResponse.Body)
	} else {
		response, failure = httpclient.ReadResponse(ctx, x.request.URL.Host, httpResponse, job.MaxBody)
	}
	if failure != nil {
		failure.Status = httpResponse.StatusCode
		return nil, wasStreamed, failure
	}
	return response, wasStreamed, nil
}

// isEventStream reports whether the body of response is a stream. It reads the first byte, because servers that ignore
// or emulate streaming send either form under the other's Content-Type. It replaces response.Body with an equivalent.
func isEventStream(response *http.Response) bool {
	const smallestBufferSize = 16 // a larger read bypasses the buffer
	buffered := bufio.NewReaderSize(response.Body, smallestBufferSize)
	response.Body = struct {
		io.Reader
		io.Closer
	}{Reader: buffered, Closer: response.Body}

	first, _ := buffered.Peek(1) // A later read returns the error.
	isDeclared := strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream")
	if isDeclared {
		return string(first) != "{" && string(first) != "["
	}
	start, _ := buffered.Peek(len("data:"))
	return string(start) == "data:" || string(start) == "event"
}

// AppendMembers returns the JSON object body with members, which is a list such as `"a":1,"b":2`, after its own.
func AppendMembers(body []byte, members string) []byte {
	return append(append(append(body[:len(body)-1], ','), members...), '}')
}
