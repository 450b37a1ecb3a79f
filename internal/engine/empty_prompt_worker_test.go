package engine_test

import (
	"testing"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestEmptyPrompt_RejectsJobWithoutCall(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		request                config.RequestTemplate
		input, expectedMessage string
	}{
		"prompt template": {
			request:         config.RequestTemplate{Prompt: "{{.input.question}}\n"},
			input:           `{"question": " "}`,
			expectedMessage: "{{.input.question}}",
		},
		"messages template": {
			request:         config.RequestTemplate{With: []byte(`{"messages":[{"role":"user","content":"{{.input.text}}"}]}`)},
			input:           `{"text": ""}`,
			expectedMessage: "{{.input.text}}",
		},
		"string input": {input: `""`, expectedMessage: "the input is an empty string"},
		"input messages": {
			input:           `{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": ""}]}`,
			expectedMessage: "every user message",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := testenv.NewModelEnvironment(t)
			env.Config.Pipelines["chat"].Steps[0].RequestTemplate = test.request
			env.StartWorker(env.Config)
			env.SubmitAll(job.Request{Pipeline: "chat", ID: "j", Input: []byte(test.input)})

			cause := env.WaitForJobs(job.Dead, "j").Error
			assert.Equal(t, "error type", cause.Type, job.Rejected)
			assert.Contains(t, "error message", cause.Message, test.expectedMessage)
			assert.Equal(t, "calls", env.CountModelCalls(), 0)
		})
	}
}

func TestEmptyPrompt_SkipsOptionalStep(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	notes := testenv.NewStep("notes", "gpt", "mini")
	notes.Prompt = "{{.input.notes}}"
	notes.Optional = true
	answer := testenv.NewStep("answer", "claude")
	answer.Prompt = "Question[{{.steps.notes}}]"
	env.Config.Pipelines["two"] = holdfast.Pipeline{Steps: []config.Step{notes, answer}}
	env.StartWorker(env.Config)
	env.SubmitAll(job.Request{Pipeline: "two", ID: "j", Input: []byte(`{"notes": ""}`)})

	assert.Equal(t, "state of the optional step", env.WaitForJobs(job.Done, "j").Steps[0].State, job.StepSkipped)
	assert.Equal(t, "calls of the optional step", env.GPT.Count()+env.Mini.Count(), 0)
	assert.Equal(t, "next prompt", env.Claude.Calls()[0].UserText, "Question[]")
}
