package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

// Parameters of a chat request, as JSON members.
const (
	citySchemaFormat = `"response_format":{"type":"json_schema",` +
		`"json_schema":{"name":"a","schema":{"type":"object","required":["city"]}}}`
	jsonObjectFormat = `"response_format":{"type":"json_object"}`
	requiredTool     = `"tools":[{"type":"function","function":{"name":"find"}}],"tool_choice":"required"`
	noConstraint     = `"response_format":{"type":"text"},"tool_choice":"auto"`
	requiredFunction = `"functions":[{"name":"find"}],"function_call":{"name":"find"}`
)

func buildChatInput(parameters string) json.RawMessage {
	return json.RawMessage(`{"messages":[{"role":"user","content":"Capital?"}],` + parameters + `}`)
}

// newConstantComponent returns a Go function that answers every call with the JSON value output.
func newConstantComponent(output string) holdfast.Component {
	return holdfast.Component{Handler: handlers.Func(func(context.Context, any) (json.RawMessage, error) {
		return json.RawMessage(output), nil
	})}
}

func TestAnswer_MeetsTheRequestFromAnyComponent(t *testing.T) {
	t.Parallel()
	const toolCall = `{"role":"assistant","tool_calls":[{"id":"c","type":"function","function":{"name":"find","arguments":"{}"}}]}`
	const completion = `{"choices":[{"message":{"content":"{\"city\":\"Metz\"}"}}]}`
	env := testenv.NewModelEnvironment(t)
	env.Config.Components["town"] = newConstantComponent(`{"town":"Lille"}`)
	env.Config.Components["caller"] = newConstantComponent(toolCall)
	env.Config.Components["proxy"] = newConstantComponent(completion)
	env.Config.Components["markdown"] = holdfast.Component{Handler: handlers.Template{Text: "```json\n{\"city\": \"Nice\"}\n```"}}
	env.Config.Pipelines["template"] = holdfast.Chain("canned")
	env.Config.Pipelines["mixed"] = holdfast.Chain("canned", "town", "markdown", "caller")
	env.Config.Pipelines["proxied"] = holdfast.Chain("proxy")
	env.StartWorker(env.Config)

	for _, test := range []struct {
		pipeline, parameters string
		isSynchronous        bool
		expectedOutput       string
		expectedError        job.ErrorType
	}{
		{pipeline: "template", parameters: citySchemaFormat, isSynchronous: true, expectedError: job.OutputValidation},
		{pipeline: "template", parameters: citySchemaFormat, expectedError: job.OutputValidation},
		{pipeline: "template", parameters: jsonObjectFormat, expectedError: job.OutputValidation},
		{pipeline: "template", parameters: requiredTool, expectedError: job.OutputValidation},
		{pipeline: "template", parameters: requiredFunction, expectedError: job.OutputValidation},
		{pipeline: "template", parameters: strings.Replace(citySchemaFormat, `"object"`, `"objekt"`, 1), expectedError: job.Rejected},
		{pipeline: "template", parameters: noConstraint, expectedOutput: `"No answer yet."`},
		{pipeline: "mixed", parameters: citySchemaFormat, expectedOutput: `"{\"city\":\"Nice\"}"`},
		{pipeline: "mixed", parameters: jsonObjectFormat, expectedOutput: `{"town":"Lille"}`},
		{pipeline: "mixed", parameters: requiredTool, expectedOutput: toolCall},
		{pipeline: "proxied", parameters: citySchemaFormat, expectedOutput: completion},
		{pipeline: "proxied", parameters: citySchemaFormat, isSynchronous: true, expectedError: job.OutputValidation},
	} {
		input := buildChatInput(test.parameters)
		result := env.RunJob(job.Request{Pipeline: test.pipeline, Input: input, Synchronous: test.isSynchronous})
		var actualError job.ErrorType
		if result.Error != nil {
			actualError = result.Error.Type
		}
		description := fmt.Sprintf("pipeline %s with %s", test.pipeline, test.parameters)
		assert.Equal(t, "error of "+description, actualError, test.expectedError)
		assert.Equal(t, "output of "+description, string(result.Output), test.expectedOutput)
	}
}

func TestAnswer_ModelWithPromptReceivesTheRequestedFormat(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Text: "Metz"}, fake.Reply{Text: `{"city":"Brest"}`})
	env.Config.Pipelines["chat"].Steps[0].Prompt = "Name a city."
	env.StartWorker(env.Config)

	result := env.RunJob(job.Request{Pipeline: "chat", Input: buildChatInput(citySchemaFormat), Synchronous: true})
	assert.Equal(t, "output", string(result.Output), `"{\"city\":\"Brest\"}"`)
	assert.Equal(t, "format sent", gjson.Get(env.GPT.Calls()[0].Body, "response_format.type").Str, "json_schema")
}

func TestAnswer_OptionalLastStepIsSkippedOnlyForAValidAnswer(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	env.Config.Components["town"] = newConstantComponent(`{"town":"Lille"}`)
	env.Config.Components["city"] = newConstantComponent(`{"city":"Brest"}`)
	for _, name := range []string{"town", "city"} {
		polish := testenv.NewStep("polish", "canned")
		polish.Optional = true
		env.Config.Pipelines["after_"+name] = holdfast.Pipeline{Steps: []config.Step{testenv.NewStep("draft", name), polish}}
	}
	env.StartWorker(env.Config)

	valid := env.RunJob(job.Request{Pipeline: "after_city", Input: buildChatInput(citySchemaFormat)})
	assert.Equal(t, "state after a valid draft", valid.State, job.Done)
	assert.Equal(t, "output after a valid draft", string(valid.Output), `{"city":"Brest"}`)
	invalid := env.RunJob(job.Request{Pipeline: "after_town", Input: buildChatInput(citySchemaFormat)})
	assert.Equal(t, "state after an invalid draft", invalid.State, job.Dead)
}

func TestAnswer_ReasoningIsRemovedBeforeEnumValidation(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Text: "<think>Could be ham.</think>\n\nspam"})
	env.Config.Pipelines["typed"].Steps[0].Schema = json.RawMessage(`{"enum":["spam","ham"]}`)
	env.StartWorker(env.Config)

	assert.Equal(t, "output", string(env.RunPrompt("typed").Output), `"spam"`)
}

func TestAnswer_TruncatedOutputIsNotPassedToNextStep(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t, fake.Reply{Text: "Par", CutOff: true})
	env.Config.Components["quote"] = holdfast.Component{Handler: handlers.Template{Text: "<{{.steps.draft}}>"}}
	env.Config.Pipelines["two"] = holdfast.Pipeline{Steps: []config.Step{
		testenv.NewStep("draft", "gpt"), testenv.NewStep("quote", "quote"),
	}}
	env.StartWorker(env.Config)

	env.SubmitAll(job.Request{Pipeline: "two", ID: "a", Synchronous: true, Input: buildChatInput(`"max_tokens":5`)})
	assert.Equal(t, "output", string(env.WaitForJobs(job.Done, "a").Output), `"<Paris>"`)
}
