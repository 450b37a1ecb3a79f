package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestKeyFile_NewKeyIsSentAndRedacted(t *testing.T) {
	t.Parallel()
	const oldKey, newKey = "token-old-0123456789", "token-new-0123456789"
	keyPath := filepath.Join(t.TempDir(), "key")
	assert.NoError(t, os.WriteFile(keyPath, []byte(oldKey), 0o600))
	model := startModel(t, fake.OpenAI, fake.Script(fake.Reply{Text: "first"}))
	env := testenv.New(t)
	env.StartWorker(testenv.NewConfig(handlers.OpenAI{URL: model.URL, Model: "m", APIKeyFile: keyPath}))
	assert.Equal(t, "output", string(env.RunJob(testenv.NewRequest("a")).Output), `"first"`)

	assert.NoError(t, os.WriteFile(keyPath, []byte(newKey+"\r\n"), 0o600))
	model.Respond(func(call fake.Call) fake.Reply {
		if call.Header.Get("Authorization") != "Bearer "+newKey {
			return fake.Reply{Status: 401}
		}
		return fake.Reply{Text: oldKey + " " + newKey}
	})
	result := env.RunJob(testenv.NewRequest("b"))
	assert.Equal(t, "output", string(result.Output), `"`+redact.Marker+" "+redact.Marker+`"`)
	assert.Equal(t, "attempts", result.Attempts, 1)
}
