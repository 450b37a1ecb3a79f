package llm_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/anthropic"
	"github.com/holdfast/holdfast/internal/llm/openai"
	"github.com/holdfast/holdfast/internal/llm/responses"
	"github.com/holdfast/holdfast/job"
)

// fuzzKey has no sequence of characters that a failure's own text could contain.
const fuzzKey = "sk-Zq7Xw9Jv3Kp5Qz8Y"

// newClients returns a client for each codec. They cannot send requests.
func newClients(f *testing.F) []*llm.Client {
	f.Helper()
	const baseURL = "http://127.0.0.1:1/v1"
	endpoint, err := httpclient.NewEndpoint(http.MethodPost, baseURL)
	assert.NoError(f, err)
	endpoint.AddSecrets(fuzzKey)

	var clients []*llm.Client
	for _, codec := range []llm.Codec{
		openai.NewCodec("gpt-4o", openai.ServerCompatible, baseURL),
		responses.NewCodec("gpt-6.2-sol", baseURL, true, nil),
		anthropic.NewCodec(anthropic.Settings{Model: "claude-sonnet-4-5", Version: anthropic.DefaultVersion, BaseURL: baseURL}),
	} {
		clients = append(clients, &llm.Client{Endpoint: endpoint, Codec: codec, Defaults: llm.Fields{}, Credential: llm.NewCredential(fuzzKey, "", "Authorization")})
	}
	return clients
}

func newRequest(input string) llm.Request {
	return llm.Request{Input: []byte(input)}
}

func FuzzModelReply(f *testing.F) {
	f.Add(uint16(0), "", `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":3,"total_tokens":-9223372036854775807}}`)
	f.Add(uint16(0), "",
		`{"choices":[{"message":{"tool_calls":[{"function":{"name":"f","arguments":"{}"},"extra_content":{}},{"custom":{}}]}}]}`)
	f.Add(uint16(0), "", `{"content":[{"type":"text","text":"a"},{"type":"tool_use","id":"1","name":"f","input":{}}],`+
		`"usage":{"output_tokens":9223372036854775807}}`)
	f.Add(uint16(0), "", `{"stop_reason":"refusal","choices":[{"message":{"refusal":"KEY"}}]}`)
	f.Add(uint16(0), "", `{"error":{"code":429,"message":"KEY","metadata":{"raw":"KEY"}}}`)
	f.Add(uint16(200), "X-Should-Retry: true", `[{"error":{"code":"tool_use_failed","failed_generation":"a"}}]`)
	f.Add(uint16(302), "Content-Type: text/html; charset=latin1\nRetry-After: 3", "<p>\xe9 KEY")
	clients := newClients(f)
	f.Fuzz(func(t *testing.T, statusOffset uint16, headerLines, body string) {
		response := &httpclient.Response{
			Status: 200 + int(statusOffset%400),
			Header: llm.ParseHeaderLines(headerLines),
			Body:   []byte(strings.ReplaceAll(body, "KEY", fuzzKey)),
		}
		for _, client := range clients {
			const input = `{"messages":[{"role":"user","content":"a"}],"tools":[{"function":{"name":"f"}}]}`
			chat, err := llm.NewChat(client.Defaults, newRequest(input))
			assert.NoError(t, err)

			reply, failure := llm.ReadReply(client, chat, response)
			if failure != nil {
				requireValidFailure(t, failure)
				requirePlausibleUsage(t, failure.Usage)
				continue
			}
			if !response.IsSuccess() || !json.Valid(reply.Output) {
				t.Fatalf("status %d: actual output %q, expected valid JSON and only for a 2xx", response.Status, reply.Output)
			}
			requirePlausibleUsage(t, reply.Usage)
		}
	})
}

func requireValidFailure(t *testing.T, failure *job.Failure) {
	t.Helper()
	message := failure.Message
	if message == "" || len(message) > 5*job.MaxReason || !utf8.ValidString(message) || strings.Contains(message, fuzzKey) {
		t.Fatalf("actual message %q, expected 1 to %d bytes of UTF-8 without the key", message, 5*job.MaxReason)
	}
	if failure.Verdict == "" || failure.Wait < 0 || failure.Wait > job.MaxDelay {
		t.Fatalf("actual %+v, expected a verdict and a wait between 0 and %s", *failure, job.MaxDelay)
	}
}

// requirePlausibleUsage checks that the counts are consistent, and too small to overflow a sum over many jobs.
func requirePlausibleUsage(t *testing.T, usage job.Usage) {
	t.Helper()
	isNegative := min(usage.OutputTokens, usage.CachedTokens, usage.CacheWriteTokens) < 0
	cacheExceedsInput := usage.CachedTokens+usage.CacheWriteTokens > usage.InputTokens
	if isNegative || cacheExceedsInput || max(usage.InputTokens, usage.OutputTokens) > 1<<40 {
		t.Fatalf("actual usage %+v, expected counts between 0 and 2^40, with the cache counts within the input", usage)
	}
}

// FuzzModelRequest checks that a request body, which is concatenated from the bytes of a job, is always valid JSON.
func FuzzModelRequest(f *testing.F) {
	f.Add(`"Hello"`, "")
	f.Add(`{"messages":[{"role":"user","name":"a",`+
		`"content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,AA"}}]}],"stop":"x","max_tokens":"9"}`, "a")
	f.Add(`{"system":"s","messages":[{"role":"assistant","tool_calls":[{"id":"a.b","function":{"name":"f"}}]},`+
		`{"role":"tool","tool_call_id":"a.b"}],`+
		`"tools":[{"function":{"name":"f","parameters":{}}}],"tool_choice":"required"}`,
		`{"role":"assistant","tool_calls":[{"function":{"arguments":"{"}}]}`)
	f.Add(`{"messages":[{"role":"user","content":null}],"response_format":{"type":"json_object"},`+
		`"output_config":{},"reasoning_effort":"low"}`, "")
	clients := newClients(f)
	f.Fuzz(func(t *testing.T, text, invalidOutput string) {
		input, err := job.CompactJSON([]byte(text))
		if err != nil {
			t.Skip()
		}
		req := newRequest(string(input))
		if invalidOutput != "" {
			req.Schema = json.RawMessage(`{"type":"object"}`)
			req.InvalidOutput = &job.InvalidOutput{Problem: "no", Output: invalidOutput}
		}

		for _, client := range clients {
			chat, err := llm.NewChat(client.Defaults, req)
			if err != nil {
				return
			}
			if body, err := client.Codec.EncodeRequest(chat); err == nil && !json.Valid(body) {
				t.Fatalf("actual body %s, expected valid JSON", body)
			}
		}
	})
}
