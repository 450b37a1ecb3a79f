package main

import (
	"fmt"

	"github.com/holdfast/holdfast/client"
)

// pauseError reports a batch that was paused automatically.
type pauseError struct {
	batch client.Batch
	// advice says how to continue the batch, which differs between running workers and a local worker.
	advice string
}

func (e pauseError) Error() string {
	return fmt.Sprintf("batch %s is paused with %d of %d rows left: %s\n%s",
		e.batch.Name, e.batch.Pending, e.batch.Rows, e.batch.Reason, e.advice)
}

// newPauseError returns a pauseError with the advice for workers that keep running. outputPath may be empty.
func newPauseError(b client.Batch, outputPath string) pauseError {
	advice := fmt.Sprintf("Continue it with: submit batch resume %s --budget USD", b.Name)
	if b.PausedBy == client.PausedByFailures {
		advice = "Fix the cause and submit the file again, or continue regardless with: submit batch resume " + b.Name
	}
	return pauseError{batch: b, advice: advice + "\nThen: " + formatWaitCommand(b.Name, outputPath)}
}

// newLocalPauseError returns a pauseError with the advice for a local worker, which exits with the command.
func newLocalPauseError(b client.Batch) pauseError {
	advice := "Fix the cause and run the same command again, or add --ignore-failures to continue regardless"
	if b.PausedBy == client.PausedByBudget {
		advice = "Run the same command with a higher --budget to continue it"
	}
	return pauseError{batch: b, advice: advice}
}
