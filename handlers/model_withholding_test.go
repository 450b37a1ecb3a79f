package handlers

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/assert"
)

func markWholeRequest(req *Request) *Request {
	req.IsWholeRequest = true
	return req
}

// sendChat returns the body that a model received, and the sorted fields that were withheld from it.
func sendChat(t *testing.T, kind, params string, req *Request) (body, withheld string) {
	t.Helper()
	answer := newTextReply("ok")
	if gjson.GetBytes(req.Input, "n").Int() == 2 {
		answer.Body = `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"},{"message":{"content":"b"},"finish_reason":"stop"}]}`
	}
	server := startScriptedServer(t, answer)
	handlers := map[string]Handler{
		"openai":    OpenAI{URL: server.URL, Model: "m", Params: []byte(params)},
		"anthropic": Anthropic{URL: server.URL, Model: "m", Params: []byte(params)},
	}
	reply, err := openCaller(t, handlers[kind]).Call(t.Context(), req)
	assert.NoError(t, err)
	return server.Calls()[0].Body, strings.Join(slices.Sorted(slices.Values(reply.WithheldFields)), " ")
}

func TestModelCall_WithholdsColumnsNamedLikeParameters(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ name, column, parameter string }{
		{name: "temperature", column: `72`, parameter: `0.2`},
		{name: "n", column: `4071`, parameter: `2`},
		{name: "seed", column: `"sunflower"`, parameter: `7`},
		{name: "store", column: `"Oslo"`, parameter: `false`},
		{name: "user", column: `{"email":"a@example.com"}`, parameter: `"u1"`},
		{name: "prediction", column: `"spam"`, parameter: `{"type":"content","content":"a"}`},
		{name: "reasoning", column: `"the gold rationale"`, parameter: `{"effort":"low"}`},
		{name: "provider", column: `"Dr. Lee"`, parameter: `{"order":["a"]}`},
		{name: "audio", column: `{"path":"a.wav","format":"wav"}`, parameter: `{"voice":"ash","format":"wav"}`},
		{name: "tools", column: `["hammer"]`, parameter: `[{"type":"function","function":{"name":"f"}}]`},
		{name: "grammar", column: `"poor"`, parameter: `"root ::= \"a\""`},
		{name: "metadata", column: `{"label":"gold"}`, parameter: `{"run":"1"},"store":true`},
	} {
		body, withheld := sendChat(t, "openai", "", newChatWithParams(`"`+test.name+`":`+test.column))
		assert.Equal(t, "column is in "+body, gjson.Get(body, test.name).Exists(), false)
		assert.Equal(t, "withheld column", withheld, test.name)

		body, withheld = sendChat(t, "openai", "", newChatWithParams(`"`+test.name+`":`+test.parameter))
		assert.Equal(t, test.name+" is in "+body, gjson.Get(body, test.name).Exists(), true)
		assert.Equal(t, "withheld parameter", withheld, "")
	}
}

func TestModelCall_SendsFieldsThatParamsNames(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"openai", "anthropic"} {
		body, withheld := sendChat(t, kind, `{"adapter":"base","tenant":null,"unused":null}`,
			newChatWithParams(`"adapter":"legal","tenant":"t1","label":"gold"`))
		assert.Equal(t, kind+": sent fields", gjson.Get(body, "{adapter,tenant,unused,label}").Raw, `{"adapter":"legal","tenant":"t1"}`)
		assert.Equal(t, kind+": withheld fields", withheld, "label")
	}
}

func TestModelCall_WithholdsExtraMembersOfMessages(t *testing.T) {
	t.Parallel()
	const messages = `{"role":"user","content":[{"type":"text","text":"a","label":"gold"}],"email":"a@example.com","reasoning":"gold"},` +
		`{"role":"assistant","content":"b","reasoning_content":"c","weight":0},` + userMessage
	const expectedMessages = `[{"content":[{"type":"text","text":"a"}],"role":"user"},` +
		`{"content":"b","reasoning_content":"c","role":"assistant"},{"content":"hi","role":"user"}]`
	const expectedWithheld = "messages[].content[].label messages[].email messages[].reasoning messages[].weight"
	body, withheld := sendChat(t, "openai", "", newChatWithMessages(messages))
	assert.Equal(t, "sent messages", gjson.Get(body, "messages").Raw, expectedMessages)
	assert.Equal(t, "withheld members", withheld, expectedWithheld)
}
