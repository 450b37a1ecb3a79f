package handlers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

func buildFormatParameter(schema string) string {
	return `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":` + schema + `}}`
}

func buildToolsParameter(schema string) string {
	return `"tools":[{"type":"function","function":{"name":"f","parameters":` + schema + `}}]`
}

func TestModelCall_EnforcesECMAScriptPatterns(t *testing.T) {
	t.Parallel()
	const schema = `{"type":"object","properties":{"price":{"type":"string","pattern":"^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$"}}}`
	for answer, expected := range map[string]job.Verdict{
		`{"price":"1.50"}`: "ok", `{"price":"."}`: job.Repair, `{"price":1}`: job.Repair,
	} {
		toolCall := fake.Reply{Body: `{"choices":[{"message":{"tool_calls":[{"function":{"name":"f","arguments":` + answer + `}}]}}]}`}
		for parameter, reply := range map[string]fake.Reply{
			buildFormatParameter(schema): newTextReply(answer), buildToolsParameter(schema): toolCall,
		} {
			_, failure := callModel(t, "openai", reply, string(newChatWithParams(parameter).Input))
			assert.Equal(t, fmt.Sprintf("verdict for answer %s, %.17s", answer, parameter), failure.Verdict, expected)
		}
	}
}

func TestModelCall_RejectsUncompilableSchemaBeforeCalling(t *testing.T) {
	t.Parallel()
	server := startScriptedServer(t, newTextReply(`{}`))
	for _, schema := range []string{`{"pattern":"("}`, `{"type":"objekt"}`, `{"$ref":"#/$defs/missing"}`} {
		for parameter, expected := range map[string]string{
			buildFormatParameter(schema): "response_format", buildToolsParameter(schema): `tool "f"`,
		} {
			failure := requireFailure(t.Context(), t, openCaller(t, newModelHandler("openai", server.URL)), newChatWithParams(parameter))
			assertFailure(t, parameter, failure, "reject", expected)
		}
	}
	assert.Equal(t, "call count", server.Count(), 0)
}

func TestModelCall_EnforcesSchemasOfEarlierDrafts(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ schema, valid, invalid string }{
		{schema: `{"items":[{"type":"integer"}]}`, valid: `[1]`, invalid: `["a"]`},
		{schema: `{"minimum":1,"exclusiveMinimum":true}`, valid: `2`, invalid: `1`},
	} {
		for answer, expected := range map[string]job.Verdict{test.valid: "ok", test.invalid: job.Repair} {
			_, failure := callModel(t, "openai", newTextReply(answer), string(newChatWithParams(buildFormatParameter(test.schema)).Input))
			assert.Equal(t, fmt.Sprintf("verdict for %s against %s", answer, test.schema), failure.Verdict, expected)
		}
	}
}

func TestModelCall_DetectsTruncatedPromptInAnyScript(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		unit        string
		repeatCount int
		// tokensPerUnit is a low count for a tokenizer that suits the text.
		tokensPerUnit int
	}{
		{unit: "吾輩は猫である。名前はまだ無い。", repeatCount: 3200, tokensPerUnit: 8},
		{unit: "今天天气很好，我们去公园散步。", repeatCount: 1000, tokensPerUnit: 7},
		{unit: "วันนี้อากาศดีมาก", repeatCount: 3000, tokensPerUnit: 4},
		{unit: "line\n", repeatCount: 9000, tokensPerUnit: 1},
		{unit: `{"id":7,"name":"tide"},`, repeatCount: 2000, tokensPerUnit: 8},
	} {
		input := string(jsonx.String(strings.Repeat(test.unit, test.repeatCount)))
		for promptTokens, expected := range map[int]job.Verdict{2051: job.Fallback, test.repeatCount * test.tokensPerUnit: "ok"} {
			body := buildOllamaReply(promptTokens)
			_, failure := callModel(t, "openai", fake.Reply{Body: body}, input)
			assert.Equal(t, fmt.Sprintf("verdict for %q with %d prompt tokens", test.unit, promptTokens), failure.Verdict, expected)
		}
	}
}

func TestModelCall_AcceptsOnlyKnownStopReasons(t *testing.T) {
	t.Parallel()
	for reason, expected := range map[string]string{
		"end_turn": "ok", "stop_sequence": "ok", "tool_use": "ok", "STOP": "ok", "eos_token": "ok",
		"schema_enforcement_failed": "repair", "MALFORMED_FUNCTION_CALL": "repair", "MAX_TOKENS": "repair truncated",
		"server_timeout": "retry unhealthy", "network_error": "retry unhealthy",
		"SAFETY": "fallback refused", "sensitive": "fallback refused", "compaction": "fallback", "a_future_reason": "fallback",
	} {
		reply := fake.Reply{Body: `{"content":[{"type":"tool_use","id":"c","name":"f","input":{}}],"stop_reason":"` + reason + `",` +
			`"choices":[{"message":{"content":"a"},"finish_reason":"` + reason + `"}]}`}
		for _, kind := range []string{"openai", "anthropic"} {
			_, failure := callModel(t, kind, reply, string(newChatWithParams(oneTool).Input))
			assertFailure(t, kind+", "+reason, failure, expected)
		}
	}

	for nativeReason, expected := range map[string]job.Verdict{
		"schema_enforcement_failed": job.Repair, "completed": "ok", "vendor_word": "ok",
	} {
		body := `{"choices":[{"message":{"content":"a"},"finish_reason":"stop","native_finish_reason":"` + nativeReason + `"}]}`
		_, failure := callModel(t, "openai", fake.Reply{Body: body}, `"hi"`)
		assert.Equal(t, fmt.Sprintf("verdict for native_finish_reason %s", nativeReason), failure.Verdict, expected)
	}
}
