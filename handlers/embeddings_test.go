package handlers

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/jsonx"
)

// embeddingsFixture embeds the word in its input, and answers with that word if it gets the word's vector.
type embeddingsFixture struct {
	Embeddings
	Caller
}

func newEmbeddingsFixture(t *testing.T) Handler {
	server := fake.Embeddings(fake.Script())
	t.Cleanup(server.Close)
	return embeddingsFixture{URL: server.URL, Model: "m"}
}

func (f embeddingsFixture) Open(log *slog.Logger) (_ Caller, err error) {
	f.Caller, err = f.Embeddings.Open(log)
	return f, err
}

func (f embeddingsFixture) Call(ctx context.Context, req *Request) (Reply, error) {
	word := gjson.ParseBytes(req.Input)
	if word.IsArray() { // [1] is a valid list of tokens, so another unsupported input replaces it
		return f.Caller.Call(ctx, newRequest(`{"no":"input"}`))
	}
	reply, err := f.Caller.Call(ctx, req)
	var vector []float32
	if jsonx.Unmarshal(reply.Output, &vector) == nil && slices.Equal(vector, fake.ComputeVector(word.Str)) {
		reply.Output = req.Input
	}
	return reply, err
}

func TestEmbeddings_DoesNotDivideRequestForFailureOfAllInputs(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		replies          []fake.Reply
		expectedRequests int
	}{
		"refused parameters": {replies: []fake.Reply{{Status: 400, Text: "dimensions is not supported"}}, expectedRequests: 2},
		"rate limit":         {replies: []fake.Reply{{Status: 400}, {}, {Status: 429}}, expectedRequests: 3},
	} {
		server := fake.Embeddings(fake.Script(test.replies...))
		t.Cleanup(server.Close)
		combiner := openCaller(t, Embeddings{URL: server.URL, Model: "m"}).(Combiner)
		for _, outcome := range combiner.CallCombined(t.Context(), slices.Repeat([]*Request{newRequest(`"text"`)}, 64)) {
			assert.Equal(t, name+": has failed", outcome.Err != nil, true)
		}
		assert.Equal(t, name+": requests", server.Count(), test.expectedRequests)
	}
}

func TestEmbeddings_RejectsOversizeOutputAfterFirstRequest(t *testing.T) {
	t.Parallel()
	server := fake.Embeddings(fake.Script(fake.Reply{Body: `{"data":[{"embedding":[` + strings.Repeat("0.5,", 3000) + `1]}]}`}))
	defer server.Close()
	caller := openCaller(t, Embeddings{URL: server.URL, Model: "m", MaxInputs: 1})
	failure := requireFailure(t.Context(), t, caller, newRequest(`[`+strings.Repeat(`"a",`, 2000)+`"a"]`))
	assertFailure(t, "failure", failure, "reject", "fewer inputs")
	assert.Equal(t, "requests", server.Count(), 1)
}
