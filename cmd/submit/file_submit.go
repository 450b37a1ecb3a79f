package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/batchfile"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/table"
	"github.com/holdfast/holdfast/job"
)

// submitFile validates the file and stores its rows. In a dry run it prints an estimate instead, and returns a zero receipt.
func (f *fileCommand) submitFile(ctx context.Context, session cli.Session) (fileReceipt, error) {
	plan, err := session.Client.Plan(ctx, f.spec.Pipeline)
	if err != nil {
		return fileReceipt{}, err
	}
	source, err := f.openSource(plan)
	if err != nil {
		return fileReceipt{}, err
	}
	f.spec.WholeRequests = source.Layout().Format == table.OpenAIBatch

	estimator := batchfile.NewEstimator(plan)
	withheld := batchfile.NewWithheldFields(plan)
	rowCount, err := source.Check(ctx, func(input json.RawMessage) {
		if !f.spec.WholeRequests {
			withheld.Add(input)
		}
		if f.isDryRun {
			estimator.Add(input)
		}
	})
	if err != nil {
		return fileReceipt{}, f.input.wrapReadError(err)
	}
	if err := f.protectExistingBatch(ctx, session.Client, source); err != nil {
		return fileReceipt{}, err
	}
	printInputNotes(session, source.PromptColumn(), withheld.String())

	if f.isDryRun {
		return fileReceipt{}, f.reportEstimate(ctx, session, plan, estimator)
	}
	return f.storeRows(ctx, session, source, rowCount)
}

// openSource reads the layout of the input, and checks that the results can be written to --out.
func (f *fileCommand) openSource(plan []job.StepPlan) (*batchfile.Source, error) {
	source, err := batchfile.NewSource(f.input.path, plan, f.sourceOptions)
	if err != nil {
		return nil, f.input.wrapReadError(err)
	}
	if err := batchfile.CheckOutput(f.outputPath, source.Layout()); err != nil {
		return nil, cli.Usagef("%w", err)
	}
	return source, nil
}

// protectExistingBatch returns an error if the default batch name is in use for another file. If the batch does not exist,
// it sets f.spec.Exclusive, which makes SubmitBatch refuse a batch that another file creates in the meantime.
func (f *fileCommand) protectExistingBatch(ctx context.Context, c *client.Client, source *batchfile.Source) error {
	if f.cmd.Flags().Changed("batch") || f.input.isTemporary {
		return nil
	}
	b, err := c.Batch(ctx, f.spec.Name)
	if errors.Is(err, client.ErrNotFound) {
		f.spec.Exclusive = true
		return nil
	}
	if err != nil {
		return err
	}
	return source.CheckOwnership(ctx, c, b)
}

// printInputNotes tells the user how the rows were interpreted. It omits the note for an empty argument.
func printInputNotes(session cli.Session, promptColumn, withheldFields string) {
	// This note reveals a table without a header, whose first prompt was read as the name of the column.
	if promptColumn != "" {
		session.Notef("The prompts are in the column %q.", promptColumn)
	}
	if withheldFields != "" {
		session.Notef("These fields are not request parameters, and are not sent to the model: %s. "+
			"To send one, name it in the component's params.", withheldFields)
	}
}

// storeRows submits the rowCount rows of source, which Check has accepted, and shows the progress.
func (f *fileCommand) storeRows(
	ctx context.Context, session cli.Session, source *batchfile.Source, rowCount int,
) (fileReceipt, error) {
	layout, err := jsonx.Marshal(source.Layout())
	if err != nil {
		return fileReceipt{}, err
	}
	f.spec.Layout = layout

	progress := cli.NewProgress(f.cmd.ErrOrStderr(), rowCount)
	defer progress.Close()
	showProgress := func(storedCount int) { progress.Set(storedCount, "storing rows") }
	receipt, err := session.Client.SubmitBatch(ctx, f.spec, source.Rows(ctx), showProgress)
	switch {
	case err != nil && ctx.Err() != nil:
		err = errors.New("interrupted before every row was stored: run the same command again to store the rest")
	case errors.Is(err, client.ErrFull):
		err = fmt.Errorf("%w\nBatch %s has %d of the %d rows: run the same command again to store the rest",
			err, f.spec.Name, receipt.Rows, rowCount)
	}
	return fileReceipt{Batch: f.spec.Name, Receipt: receipt}, err
}
