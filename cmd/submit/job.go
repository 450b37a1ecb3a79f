package main

import (
	"context"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// jobCommand holds the flags of "submit job".
type jobCommand struct {
	request job.Request
	// inputFlag is the text of --input: JSON, @FILE or @-.
	inputFlag  string
	shouldWait bool
}

func newJobCommand() *cobra.Command {
	c := &jobCommand{}
	cmd := &cobra.Command{
		Use:   "job PIPELINE [TEXT | --input JSON|@FILE]",
		Short: "Store one job and print its id, or with --wait its output",
		Example: `  submit job chat "What is the capital of France?" --wait
  submit job research --input '{"topic": "tides"}' --id tides-1
  submit job research --input @topic.json`,
		Args:    cli.RequireArgCount(1, 2),
		PreRunE: c.buildRequest,
	}

	flags := cmd.Flags()
	flags.StringVar(&c.inputFlag, "input", "", "the input as `JSON`, or @FILE to read it from a file, or @- for standard input")
	flags.StringVar(&c.request.ID, "id", "", "the job's `ID`; the same id and input again returns the existing job (default random)")
	flags.BoolVar(&c.shouldWait, "wait", false, "wait for the job to finish, and print its output")
	flags.BoolVar(&c.request.Stream, "stream", false, "like --wait, but print a model's answer as it arrives")
	flags.StringVar(&c.request.User, "user", "", "the `NAME` of the user that the job belongs to")
	flags.StringVar((*string)(&c.request.Priority), "priority", "", "the job's priority `LEVEL`: high, normal or low")
	cli.CompleteFlagValues(cmd, "priority", job.High, job.Normal, job.Low)
	flags.Var(&c.request.Delay, "delay", "start the job only after this duration")
	flags.Var(&c.request.Deadline, "deadline", "fail the job if it is unfinished after this duration")
	return cli.AttachSession(cmd, c.submitJob)
}

// buildRequest completes and validates c.request. It runs before the command connects to NATS.
func (c *jobCommand) buildRequest(cmd *cobra.Command, args []string) (err error) {
	hasText := len(args) == 2
	switch {
	case hasText == cmd.Flags().Changed("input"):
		return cli.Usagef("give the input once, as TEXT or with --input")
	case cmd.Flags().Changed("id") && c.request.ID == "":
		return cli.Usagef("--id is empty: omit it to get a random id")
	case hasText && !utf8.ValidString(args[1]):
		return cli.Usagef("the text is not UTF-8")
	case hasText:
		c.request.Input = jsonx.String(args[1])
	default:
		c.request.Input, err = cli.ReadJSON(cmd, "--input", c.inputFlag)
		if err != nil {
			return err
		}
	}

	c.request.Pipeline = args[0]
	c.request, err = c.request.Normalize()
	return err
}

func (c *jobCommand) submitJob(ctx context.Context, session cli.Session, _ []string) error {
	j, err := session.Client.Submit(ctx, c.request)
	if err != nil {
		return err
	}
	if !c.shouldWait && !c.request.Stream {
		return session.Print(j, func(page *cli.Page) { page.Linef("%s", j.ID) })
	}

	isPrinted := false
	if c.request.Stream && !session.JSON {
		j, isPrinted, err = printAnswerWhileWaiting(ctx, session, j.ID)
	} else {
		j, err = cli.WaitForJob(ctx, session.Client, j.ID)
	}
	if err != nil {
		return err
	}
	err = session.Print(j, func(page *cli.Page) {
		if j.State == job.Done && !isPrinted {
			page.AddValue(j.Output)
		}
	})
	if err != nil {
		return err
	}
	if j.State == job.Done && j.Notice != "" && !session.JSON {
		session.Notef("%s", j.Notice)
	}
	return cli.GetJobError(j)
}
