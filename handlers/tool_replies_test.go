package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// startSDKTool returns a component for the only tool of a server of the official SDK.
func startSDKTool(t *testing.T, options mcp.StreamableHTTPOptions, inputSchema string, tool mcp.ToolHandler) Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "test"}, nil)
	server.AddTool(&mcp.Tool{Name: "do", InputSchema: json.RawMessage(inputSchema)}, tool)
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &options)
	return MCP{URL: startServer(t, handler.ServeHTTP).URL, Tool: "do"}
}

func TestCall_ReplacesUnpairedSurrogates(t *testing.T) {
	t.Parallel()
	const body = `{"id":12345678901234567891,"snippet":"so cool \ud83d","pair":"\ud83d\ude00","next":"\ud83d\u00e9"}`
	const expected = "{\"id\":12345678901234567891,\"snippet\":\"so cool \uFFFD\",\"pair\":\"😀\",\"next\":\"\uFFFDé\"}"
	returnResult := func(result mcp.CallToolResult) Handler {
		return startSDKTool(t, mcp.StreamableHTTPOptions{}, `{"type":"object"}`,
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &result, nil
			})
	}
	for name, handler := range map[string]Handler{
		"http":           HTTP{URL: startScriptedServer(t, fake.Reply{Body: body}).URL},
		"mcp structured": returnResult(mcp.CallToolResult{StructuredContent: json.RawMessage(body)}),
		"mcp text":       returnResult(mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: body}}}),
		"func":           Func(func(context.Context, any) (json.RawMessage, error) { return json.RawMessage(body), nil }),
	} {
		assert.Equal(t, name+": output", requireOutput(t, openCaller(t, handler), newRequest(`{}`)), expected)
	}

	reply, failure := callModel(t, "openai", newTextReply(body),
		string(newChatWithParams(`"response_format":{"type":"json_object"}`).Input))
	assertFailure(t, "JSON answer", failure, "ok")
	assert.Equal(t, "JSON answer", llm.DecodeString(reply.Output), expected)

	reply, _ = callModel(t, "openai", fake.Reply{Body: `{"choices":[{"message":{"content":"\ud83d\u00e9"}}]}`}, `"hi"`)
	assert.Equal(t, "text answer", llm.DecodeString(reply.Output), "\uFFFDé")
}

func TestMCPCall_HandlerErrorFailsOnlyThatJob(t *testing.T) {
	t.Parallel()
	for _, options := range []mcp.StreamableHTTPOptions{{}, {Stateless: true}, {Stateless: true, JSONResponse: true}} {
		handler := startSDKTool(t, options, `{"type":"object"}`,
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return nil, errors.New("no such customer")
			})
		actual := *requireFailure(t.Context(), t, openCaller(t, handler), newRequest(`{}`))
		expected := job.Failure{Verdict: job.Fallback, Message: "MCP error -32603: no such customer"}
		assert.Equal(t, "failure", actual, expected)
	}
}

// echoRegionHeader is a tool that returns the header that carries its argument "region".
func echoRegionHeader(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: req.Extra.Header.Get("Mcp-Param-Region")}}}, nil
}

func TestMCPCall_SendsHeaderArgumentBesideNullableProperty(t *testing.T) {
	t.Parallel()
	const schema = `{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"},"tags":{"type":["null","array"]}}}`
	handler := startSDKTool(t, mcp.StreamableHTTPOptions{Stateless: true}, schema, echoRegionHeader)
	assert.Equal(t, "output", requireOutput(t, openCaller(t, handler), newRequest(`{"region":"eu","tags":["a"]}`)), `"eu"`)
}
