//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"github.com/tidwall/gjson"
	"github.com/valyala/fasthttp"
)

// The provider's models.
const (
	// shortModel streams shortTokenCount tokens, and longModel as many as the request's max_tokens.
	shortModel = "short"
	longModel  = "long"
	// wholeModel answers with one JSON body, even if it is asked for a stream, so that every system parses the same reply.
	wholeModel = "whole"
)

const (
	shortTokenCount = 20
	tokenInterval   = time.Second / 50
	// firstTokenDelay is about the least that a hosted model takes.
	firstTokenDelay = 200 * time.Millisecond
	tokenText       = " tide"

	promptBytes = 4 << 10
	answerBytes = 2 << 10
)

// serveProvider serves the chat API until listener is closed. It uses fasthttp to leave the cores to the measured system.
func serveProvider(listener net.Listener) {
	provider := &fasthttp.Server{Handler: answerChat, Logger: log.New(io.Discard, "", 0)}
	_ = provider.Serve(listener) // If it stops early, the calls fail.
}

func answerChat(exchange *fasthttp.RequestCtx) {
	request := gjson.GetManyBytes(exchange.PostBody(), "model", "max_tokens", "messages.0.content")
	const usage = `"usage":{"prompt_tokens":1000,"completion_tokens":500,"total_tokens":1500}`
	if request[0].Str == wholeModel {
		const format = `{"id":"c","object":"chat.completion","created":1,"model":"whole",` +
			`"choices":[{"index":0,"message":{"role":"assistant","content":"%s"},"finish_reason":"stop"}],` + usage + `}`
		exchange.Success("application/json", fmt.Appendf(nil, format, request[2].Str[:answerBytes]))
		return
	}

	tokenCount := cmp.Or(int(request[1].Int()), shortTokenCount)
	exchange.SetContentType("text/event-stream")
	exchange.HijackSetNoResponse(true) // fasthttp's own streaming costs a goroutine switch for each token.
	exchange.Hijack(func(connection net.Conn) {
		const start = `data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"m","choices":[{"index":0,`
		token := []byte(start + `"delta":{"content":"` + tokenText + `"},"finish_reason":null}]}` + "\n\n")
		_, err := io.WriteString(connection, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
		firstTokenAt := time.Now().Add(firstTokenDelay)
		for sentCount := 0; sentCount < tokenCount && err == nil; {
			time.Sleep(time.Until(firstTokenAt.Add(time.Duration(sentCount) * tokenInterval)))
			dueCount := min(int(time.Since(firstTokenAt)/tokenInterval)+1, tokenCount) // Late tokens share one write.
			_, err = connection.Write(bytes.Repeat(token, dueCount-sentCount))
			sentCount = dueCount
		}
		_, _ = io.WriteString(connection, start+`"delta":{},"finish_reason":"stop"}],`+usage+"}\n\ndata: [DONE]\n\n") // The client checks the answer.
	})
}
