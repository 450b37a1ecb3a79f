package main

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestSubmitFile_WithholdsRowFieldsButNotBatchAPIBodies(t *testing.T) {
	binaryPath := buildBinary(t)
	model := fake.OpenAI(fake.Script(fake.Reply{Text: "row answer"}, fake.Reply{Text: "body answer"}))
	t.Cleanup(model.Close)
	w := newWorkspace(t, binaryPath)
	const config = `components:
  gpt: {kind: openai, model: m, url: %q, params: {tenant: null}}
pipelines:
  chat: {use: [gpt]}
`
	w.writeFile("h.yaml", fmt.Sprintf(config, model.URL))
	const row = `{"messages":[{"role":"user","content":"hi"}],"label":"gold","email":"a@example.com","tenant":"t1"}`
	const fields = "[label,email,tenant]"

	w.writeFile("rows.jsonl", row+"\n")
	w.submitFile("chat rows.jsonl --config h.yaml --out rows.out.jsonl", 0, `are not sent to the model: "email", "label". `)
	assert.Equal(t, "fields sent from a row", gjson.Get(model.Calls()[0].Body, fields).Raw, `["t1"]`)
	w.assertFileContains("rows.out.jsonl", "row answer")

	w.writeFile("api.jsonl", `{"custom_id":"1","method":"POST","url":"/v1/chat/completions","body":`+row+"}\n")
	w.submitFile("chat api.jsonl --config h.yaml --out api.out.jsonl", 0)
	assert.Equal(t, "fields sent from a body", gjson.Get(model.Calls()[1].Body, fields).Raw, `["gold","a@example.com","t1"]`)
	w.assertFileContains("api.out.jsonl", "body answer")
}
