package gateway

import (
	"net/http"
	"strings"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/anthropic"
)

// createMessage serves Anthropic's Messages API. The job's input is the request in the chat form.
func (g *Gateway) createMessage(r *http.Request) (endpoint.Response, error) {
	const example = `{"model": "chat", "max_tokens": 1024, "messages": [{"role": "user", "content": "Hello"}]}`
	request, fields, err := readModelRequest(r, example)
	if err != nil {
		return endpoint.Response{}, err
	}
	chat, err := anthropic.DecodeRequest(fields, strings.Join(r.Header.Values("Anthropic-Beta"), ","))
	if err != nil {
		return endpoint.Response{}, endpoint.Invalidf("%v", err)
	}

	request.setInput(chat)
	request.setResultEncoder(anthropic.EncodeMessage)
	request.newStreamEncoder = func(start llm.Result) llm.StreamEncoder { return anthropic.NewStreamEncoder(start) }
	return g.serveRequest(r, request)
}
