package gateway

import (
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
)

// createChatCompletion serves OpenAI's chat API. The job's input is the body without model, stream and stream_options.
func (g *Gateway) createChatCompletion(r *http.Request) (endpoint.Response, error) {
	request, fields, err := readModelRequest(r, `{"model": "chat", "messages": [{"role": "user", "content": "Hello"}]}`)
	if err != nil {
		return endpoint.Response{}, err
	}
	if messages := gjson.ParseBytes(fields["messages"]); !messages.IsArray() || !messages.Get("0").Exists() {
		return endpoint.Response{}, endpoint.Invalidf("messages must be a list of one or more messages")
	}
	includesUsage := gjson.GetBytes(fields.Remove("stream_options"), "include_usage").Bool()

	request.choiceCount = int(gjson.ParseBytes(fields["n"]).Int())
	request.job.Stream = request.isStreamed && request.choiceCount <= 1
	request.setInput(fields)
	request.setResultEncoder(openai.EncodeCompletion)
	request.newStreamEncoder = func(start llm.Result) llm.StreamEncoder { return openai.NewStreamEncoder(start, includesUsage) }
	return g.serveRequest(r, request)
}
