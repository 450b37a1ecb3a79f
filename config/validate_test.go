package config

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/policy"
)

func TestNormalize_AppliesDefaultsToDeepCopy(t *testing.T) {
	buildConfig := func() Config {
		chat := Chain("api")
		chat.MaxWait = new(time.Hour)
		chat.Steps[0].With = []byte(`[1]`)
		return Config{
			Components: map[string]Component{"api": {
				Handler: handlers.HTTP{URL: "http://localhost", Headers: map[string]string{"A": "b"}},
				Retry:   policy.Retry{MaxWait: time.Millisecond},
			}},
			Pipelines: map[string]Pipeline{"chat": chat, "llama3.1:8b": Chain("api")},
			Secrets:   []string{"s"},
		}
	}
	original := buildConfig()
	actual, err := original.Normalize()
	assert.NoError(t, err)

	expected := buildConfig()
	expected.DLQ.RedriveAfter = time.Minute
	expected.KeepResults = 168 * time.Hour
	expected.StreamResults = new(100_000)
	expected.ReclaimAfter = 2 * time.Minute
	expected.Lease = 10 * time.Second
	expected.Components["api"] = Component{
		Handler: expected.Components["api"].Handler, Timeout: 30 * time.Second,
		Retry:   policy.Retry{Attempts: 3, MinWait: time.Millisecond, MaxWait: time.Millisecond},
		Breaker: breakers.Settings{}.WithDefaults(),
	}
	expected.Pipelines["chat"].Steps[0].Name = "chat"
	expected.Pipelines["llama3.1:8b"] = Pipeline{
		Steps:   []Step{{Name: "llama3.1:8b", Use: []Choice{{Component: "api"}}}},
		MaxWait: new(24 * time.Hour),
	}
	assert.DeepEqual(t, "normalized once", actual, expected)
	normalizedTwice, err := actual.Normalize()
	assert.NoError(t, err)
	assert.DeepEqual(t, "normalized twice", normalizedTwice, expected)

	chat := actual.Pipelines["chat"]
	*chat.MaxWait = 0
	chat.Steps[0].With[1] = '2'
	chat.Steps[0].Use[0].Component = "x"
	actual.Secrets[0] = "x"
	actual.Components["api"].Handler.(handlers.HTTP).Headers["A"] = "x"
	assert.DeepEqual(t, "original after its copy was modified", original, buildConfig())
}

func TestNormalize_ReportsEveryProblem(t *testing.T) {
	handler := handlers.Func(func(_ context.Context, n int) (int, error) { return n, nil })
	_, err := Config{
		Components: map[string]Component{"claude": {Handler: handler, Timeout: 30, Retry: policy.Retry{Attempts: -1}}, "none": {}},
		Pipelines:  map[string]Pipeline{"chat": Chain("cluade"), "idle": {}},
		Lease:      time.Millisecond,
	}.Normalize()
	expected := []string{
		`lease must be at least 1s, got 1ms`,
		`component "claude": timeout must be at least 1ms, got 30ns`,
		`component "claude": retry.attempts must be at least 1, got -1`,
		`component "none" has no handler`,
		`pipeline "chat" uses "cluade", which is not a component (did you mean "claude"?)`,
		`pipeline "idle" has no steps`,
	}
	assert.Equal(t, "error", fmt.Sprint(err), strings.Join(expected, "\n"))
}
