package dlq_test

import (
	"testing"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestResolve_CompletesJobOnceWithValidOutput(t *testing.T) {
	t.Parallel()
	env := testenv.NewModelEnvironment(t)
	env.StartWorker(env.Config)
	dead := env.RunPrompt("typed") // The model's answer does not meet the schema.
	assert.Equal(t, "state", dead.State, job.Dead)

	_, err := env.Client.Resolve(env.Ctx, dead.ID, []byte(`{"town":"Lille"}`))
	assert.ErrorIs(t, "output that does not meet the schema", err, job.ErrInvalid)

	resolved, err := env.Client.Resolve(env.Ctx, dead.ID, []byte(`{"city": "Brest"}`))
	assert.NoError(t, err)
	assert.Equal(t, "state", resolved.State, job.Done)
	assert.Equal(t, "quality", resolved.Quality, job.Manual)
	assert.Equal(t, "output", string(resolved.Output), `{"city":"Brest"}`)
	assert.Equal(t, "error", resolved.Error, nil)
	assert.Equal(t, "partial", resolved.Partial, false)
	assert.Equal(t, "dead letters", env.CountDeadLetters(), 0)
	assert.Equal(t, "results, one dead and one done", env.CountResults(), 2)

	_, err = env.Client.Resolve(env.Ctx, dead.ID, []byte(`{"city":"Metz"}`))
	assert.ErrorIs(t, "second Resolve", err, client.ErrNotFound)
}
