//go:build linux

package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

var (
	variablePattern   = regexp.MustCompile(`\$\{(\w+)\}`)
	secretFilePattern = regexp.MustCompile(`\$\{file:[^}]+\}`)
)

// placeholderValue is valid as an API key, a model name and a webhook secret.
const placeholderValue = "whsec_cGxhY2Vob2xkZXItcGxhY2Vob2xkZXI="

func TestConfigs_PassWorkerCheck(t *testing.T) {
	t.Parallel()
	configCount := 0
	for _, page := range readAllPages(t) {
		for _, block := range page.codeBlocks {
			if block.isConfig() {
				configCount++
				assertConfigLoads(t, page.path+"#"+block.anchor, block.text)
			}
		}
	}
	if configCount == 0 {
		t.Error("configurations in the manual: actual 0, expected at least 1")
	}
}

// assertConfigLoads runs "worker check" on config, with a placeholder for each variable and secret file that it refers to.
func assertConfigLoads(t *testing.T, location, config string) {
	t.Helper()
	cmd := newCommand(t, "worker", "check")
	cmd.Dir = t.TempDir()
	for _, match := range variablePattern.FindAllStringSubmatch(config, -1) {
		name := match[1]
		value := placeholderValue
		if strings.HasSuffix(name, "URL") {
			value = "https://example.com/v1"
		}
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	assert.NoError(t, os.Mkdir(filepath.Join(cmd.Dir, "notes"), 0o700)) // The manual's search components read this directory.
	writeConfig(t, cmd.Dir, secretFilePattern.ReplaceAllLiteralString(config, placeholderValue))

	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%s: %v:\n%s", location, err, output)
	}
}
