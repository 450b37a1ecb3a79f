package handlers

import (
	"encoding/json"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestTemplate_RendersInputAndSteps(t *testing.T) {
	handler := Template{Text: "{{.input}} {{.steps.a}}"}
	req := newRequest(`4`)
	req.Steps = map[string]json.RawMessage{"a": []byte(`[2]`)}
	assert.Equal(t, "output", requireOutput(t, openCaller(t, handler), req), `"4 [2]"`)
	assert.Equal(t, "role", handler.Traits().Role, job.RoleTemplate)
	assert.DeepEqual(t, "steps", handler.Traits().Steps, []string{"a"})
}

func BenchmarkTemplate(b *testing.B) {
	for _, text := range []string{"ok", "{{.input.topic}}"} {
		b.Run(text, func(b *testing.B) {
			caller := openCaller(b, Template{Text: text})
			req := newRequest(`{"topic":"tides","n":1}`)
			for b.Loop() {
				if _, err := caller.Call(b.Context(), req); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
