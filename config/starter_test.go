package config

import (
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestStarter_ModelsLoadWhenUncommented(t *testing.T) {
	text := regexp.MustCompile(`(?m)^  # (\w+: \{kind:)`).ReplaceAllString(Starter(), "  $1")
	text = strings.Replace(text, "use: [canned]", "use: [gpt, claude, local, canned]", 1)
	variables := map[string]string{"OPENAI_API_KEY": "key-one", "ANTHROPIC_API_KEY": "key-two", "ANTHROPIC_MODEL": "m"}
	cfg, err := loadWithVariables(text, variables)
	assert.NoError(t, err)

	var kinds []string
	for _, choice := range cfg.Pipelines["chat"].Steps[0].Use {
		kinds = append(kinds, cfg.Components[choice.Component].Handler.Traits().Kind)
	}
	assert.DeepEqual(t, "kinds", kinds, []string{"openai", "anthropic", "openai", "template"})
	assert.Equal(t, "gpt has a price", cfg.Components["gpt"].Price != nil, true)
}
