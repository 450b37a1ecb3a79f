//go:build linux

package manual

import (
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

var (
	moduleRoot        string
	binaryDirectory   string
	buildBinariesOnce = sync.OnceValue(func() error { return proc.Build(moduleRoot, binaryDirectory, "./cmd/worker", "./cmd/submit") })
)

func TestMain(m *testing.M) {
	var err error
	moduleRoot, err = proc.FindModuleRoot()
	if err != nil {
		log.Fatal(err)
	}
	binaryDirectory, err = os.MkdirTemp("", "holdfast-manual")
	if err != nil {
		log.Fatal(err)
	}

	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		_ = os.RemoveAll(binaryDirectory) // A leftover temporary directory is harmless.
		os.Exit(status)
	}))
}

// newCommand prepares a command with an empty environment. args[0] is "worker" or "submit".
func newCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	assert.NoError(t, buildBinariesOnce())
	cmd := proc.Command(filepath.Join(binaryDirectory, args[0]), args[1:]...)
	cmd.Env = []string{}
	return cmd
}

func writeConfig(t *testing.T, directory, config string) {
	t.Helper()
	assert.NoError(t, os.WriteFile(filepath.Join(directory, "holdfast.yaml"), []byte(config), 0o600))
}
