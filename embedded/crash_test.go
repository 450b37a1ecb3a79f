package embedded_test

import (
	"os"
	"testing"

	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/testenv"
)

func TestWorker_MarksFirstJobsInProgressOnlyAfterCrash(t *testing.T) {
	t.Parallel()
	isFirstJobMarked := func(server *embedded.Server) bool {
		env := newEnvironment(t, server)
		blockingFake, release := testenv.NewBlockingFake()
		defer release()
		env.StartWorker(testenv.NewConfig(blockingFake))
		env.Submit("a")
		assert.WaitUntilEqual(t, "calls", blockingFake.CallCount, 1)
		return env.GetRecord("a").InProgress
	}
	cleanDirectory := t.TempDir()
	crashedDirectory := t.TempDir()

	cleanServer, err := embedded.Start(newOptions(cleanDirectory))
	assert.NoError(t, err)
	// A copy of a running server's directory is what a crash leaves.
	assert.NoError(t, os.CopyFS(crashedDirectory, os.DirFS(cleanDirectory)))
	assert.Equal(t, "InProgress after a clean start", isFirstJobMarked(cleanServer), false)

	recoveredServer, err := embedded.Start(newOptions(crashedDirectory))
	assert.NoError(t, err)
	assert.Equal(t, "InProgress after a crash", isFirstJobMarked(recoveredServer), true)
}
