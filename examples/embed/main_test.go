package main

import (
	"strings"
	"testing"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/holdfasttest"
	"github.com/holdfast/holdfast/holdfasttest/fake"
)

// This test imports only public packages, so that the example also builds outside this module.

func TestRunWorker_PrintsDigestWithoutModel(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	if err := runWorker(t.Context(), newConfig(nil), []string{"tides"}, &output); err != nil {
		t.Fatal(err)
	}

	const expected = "plain: \"Nothing new on tides today.\"\n"
	if output.String() != expected {
		t.Errorf("output: actual %q, expected %q", output.String(), expected)
	}
}

func TestDigest_FallsBackToFunctionDuringOutage(t *testing.T) {
	t.Parallel()
	provider := fake.OpenAI(fake.Script(fake.Reply{Status: 503}))
	t.Cleanup(provider.Close)
	worker := holdfasttest.Start(t, newConfig(handlers.OpenAI{URL: provider.URL, Model: "gpt-4o"}))

	result := worker.Do("digest", Topic("tides"))
	digest := holdfasttest.Output[Digest](t, result)
	if digest != "Nothing new on tides today." || !result.IsFallback {
		t.Errorf("digest: actual %q from %s, expected the fallback's", digest, result.ProviderUsed)
	}
	if provider.Count() != 3 {
		t.Errorf("calls to the model: actual %d, expected 3", provider.Count())
	}
}
