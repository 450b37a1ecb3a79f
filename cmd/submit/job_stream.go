package main

import (
	"bytes"
	"context"
	"errors"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/job"
)

// printAnswerWhileWaiting prints the text of the job id as it arrives, and returns the job once it is terminal.
// isPrinted means that the whole output has been printed.
func printAnswerWhileWaiting(ctx context.Context, session cli.Session, id string) (terminal job.Job, isPrinted bool, err error) {
	printer := session.NewTextPrinter()
	defer func() { err = errors.Join(err, printer.EndLine()) }()

	hasText := false
	for event, err := range session.Client.Events(ctx, id, "") {
		switch {
		case err != nil:
			return job.Job{}, false, cli.DescribeWaitError(ctx, id, err)
		case event.Kind == job.StreamEnd:
			terminal = *event.Job
		case event.Kind == job.StreamReset:
			hasText = false
			err = printer.EndLine()
			session.Notef("The job was started again, so the text above is void.")
		case event.Kind == job.StreamDelta && (hasText || !event.IsRemainder):
			hasText = true
			err = printer.PrintText(event.Text)
		}
		if err != nil {
			return job.Job{}, false, err
		}
	}
	return terminal, hasText && bytes.HasPrefix(terminal.Output, []byte(`"`)), nil
}
