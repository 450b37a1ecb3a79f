package handlers

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestModelCall_SupportsCloudPlatforms(t *testing.T) {
	t.Parallel()
	const key, webToken = "key-0123456789", "eyJhbGciOi.eyJzdWIi.c2lnbmF0dXJl"
	const vertexPath = "/v1/projects/p/locations/global"
	server := startScriptedServer(t, fake.Reply{
		Body: `{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}],"content":[{"type":"text","text":"ok"}],"stop_reason":"end_turn"}`,
	})
	for name, test := range map[string]struct {
		handler Handler
		// expected is the URI, the Authorization header, the header with an API key, and the model in the body.
		expected string
	}{
		"Bedrock, OpenAI": {
			handler:  OpenAI{URL: server.URL + "/openai/v1", Model: "m", APIKey: key},
			expected: "/openai/v1/chat/completions|Bearer " + key + "||m",
		},
		"Bedrock, Anthropic": {
			handler:  Anthropic{URL: server.URL + "/anthropic/v1", Model: "m", APIKey: key, Platform: "bedrock"},
			expected: "/anthropic/v1/messages|Bearer " + key + "||m",
		},
		"Vertex, OpenAI": {
			handler:  OpenAI{URL: server.URL + vertexPath + "/endpoints/openapi", Model: "google/m", APIKey: key},
			expected: vertexPath + "/endpoints/openapi/chat/completions|Bearer " + key + "||google/m",
		},
		"Vertex, Anthropic": {
			handler:  Anthropic{URL: server.URL + vertexPath, Model: "m", APIKey: key},
			expected: vertexPath + "/publishers/anthropic/models/m:streamRawPredict|Bearer " + key + "||",
		},
		"Azure, key": {
			handler:  OpenAI{URL: server.URL + "/openai/deployments/d?api-version=1", Model: "d", APIKey: key, Server: "azure"},
			expected: "/openai/deployments/d/chat/completions?api-version=1||" + key + "|d",
		},
		"Azure, Entra token": {
			handler:  OpenAI{URL: server.URL + "/openai/v1", Model: "d", APIKey: webToken, Server: "azure"},
			expected: "/openai/v1/chat/completions|Bearer " + webToken + "||d",
		},
		"Foundry, key": {
			handler:  Anthropic{URL: server.URL + "/anthropic/v1", Model: "d", APIKey: key, Platform: "foundry"},
			expected: "/anthropic/v1/messages||" + key + "|d",
		},
		"Foundry, Entra token": {
			handler:  Anthropic{URL: server.URL + "/anthropic/v1", Model: "d", APIKey: webToken, Platform: "foundry"},
			expected: "/anthropic/v1/messages|Bearer " + webToken + "||d",
		},
	} {
		assert.Equal(t, name+": output", requireOutput(t, openCaller(t, test.handler), newRequest(`"Hi"`)), `"ok"`)
		call := server.Calls()[server.Count()-1]
		apiKey := call.Header.Get("Api-Key") + call.Header.Get("X-Api-Key")
		actual := strings.Join([]string{call.URI, call.Header.Get("Authorization"), apiKey, gjson.Get(call.Body, "model").Str}, "|")
		assert.Equal(t, name, actual, test.expected)
		assert.Equal(t, name+": has anthropic_version", gjson.Get(call.Body, "anthropic_version").Exists(), name == "Vertex, Anthropic")
	}
}
