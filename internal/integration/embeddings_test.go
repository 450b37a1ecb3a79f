package integration

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/testenv"
	"github.com/holdfast/holdfast/job"
)

func TestEmbeddings_ShareRequestsAndBadInputFailsAlone(t *testing.T) {
	t.Parallel()
	model := startModel(t, fake.Embeddings, func(call fake.Call) fake.Reply {
		if slices.Contains(call.Inputs, "text7") {
			return fake.Reply{Status: 400, Text: "maximum context length is 8192 tokens"}
		}
		return fake.Reply{}
	})
	env := testenv.New(t)
	env.RegisterPipelines(testenv.Pipeline)
	ids := testenv.NewIDs("text", 200)
	env.Submit(ids...)
	env.StartWorker(testenv.NewConfig(handlers.Embeddings{URL: model.URL, Model: "m", MaxInputs: 50}))

	env.WaitForJobs(job.Dead, "text7")
	for _, id := range slices.Delete(ids, 7, 8) {
		var actual []float32
		assert.NoError(t, jsonx.Unmarshal(env.WaitForJobs(job.Done, id).Output, &actual))
		assert.DeepEqual(t, "vector of "+id, actual, fake.ComputeVector(id))
	}
	largestCall := slices.MaxFunc(model.Calls(), func(a, b fake.Call) int { return len(a.Inputs) - len(b.Inputs) })
	if len(largestCall.Inputs) > 50 || model.Count() > 100 {
		t.Errorf("actual %d requests of up to %d inputs, expected at most 100 of up to 50", model.Count(), len(largestCall.Inputs))
	}

	var vectors [][]float32
	assert.NoError(t, jsonx.Unmarshal(env.RunJob(job.Request{Pipeline: testenv.Pipeline, Input: []byte(`["a","b"]`)}).Output, &vectors))
	assert.DeepEqual(t, "vectors of a list", vectors, [][]float32{fake.ComputeVector("a"), fake.ComputeVector("b")})
}
