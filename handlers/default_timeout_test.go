package handlers_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/assert"
)

func TestTraits_DefaultModelTimeoutIsTenMinutes(t *testing.T) {
	t.Parallel()
	assert.Equal(t, "openai", handlers.OpenAI{Model: "m"}.Traits().Timeout, 10*time.Minute)
	assert.Equal(t, "anthropic", handlers.Anthropic{Model: "m"}.Traits().Timeout, 10*time.Minute)
}
