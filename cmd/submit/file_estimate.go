package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/batchfile"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// reportEstimate prints the estimate of --dry-run, scaled to the usage of the batch's rows that have already run with plan.
func (f *fileCommand) reportEstimate(
	ctx context.Context, session cli.Session, plan []job.StepPlan, estimator *batchfile.Estimator,
) error {
	measured, err := f.measureRows(ctx, session, plan)
	if err != nil {
		return fmt.Errorf("reading the usage of batch %s: %w", f.spec.Name, err)
	}
	return printEstimate(session, f.spec.Name, estimator.Estimate(measured))
}

func (f *fileCommand) measureRows(ctx context.Context, session cli.Session, plan []job.StepPlan) ([]client.RowUsage, error) {
	if f.localWorker.isEnabled() {
		return f.measureLocalRows(ctx, session, plan)
	}
	return session.Client.MeasureBatch(ctx, f.spec.Name, plan)
}

// measureLocalRows reads the batch's usage from --data with a second embedded server.
// The local worker of a dry run uses a temporary directory, so that it registers no pipeline in --data.
func (f *fileCommand) measureLocalRows(
	ctx context.Context, session cli.Session, plan []job.StepPlan,
) (_ []client.RowUsage, err error) {
	directory := f.localWorker.dataDirectory
	if _, err := os.Stat(filepath.Join(directory, natsserver.JetStreamStoreDir)); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	server, err := f.startEmbeddedServer(directory)
	if errors.Is(err, embedded.ErrLocked) {
		session.Notef("A running worker has locked %s, so no measured usage was read: "+
			"omit --config to read it from that worker.", directory)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, server.Close()) }()

	nc, err := server.Connect()
	if err != nil {
		return nil, err
	}
	defer nc.Close()
	c, err := client.New(ctx, nc, client.Options{Namespace: f.getNamespace()})
	if errors.Is(err, client.ErrNotSetUp) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.MeasureBatch(ctx, f.spec.Name, plan)
}

func printEstimate(session cli.Session, batchName string, estimate batchfile.Estimate) error {
	return session.Print(estimate, func(page *cli.Page) {
		page.AddFields([][2]string{
			{"Batch", batchName},
			{"Rows", strconv.Itoa(estimate.Rows)},
			{"Tokens", fmt.Sprintf("about %d in and %d out", estimate.InputTokens, estimate.OutputTokens)},
			{"Cost", formatEstimatedCost(estimate.CostUSD)},
			{"Time", formatEstimatedDuration(estimate.Seconds)},
		})
		page.AddSection("First prompt", jsonx.String(estimate.FirstPrompt))
		page.Linef("")

		const introduction = "Nothing was submitted. The estimate covers every row,"
		if estimate.MeasuredRows > 0 {
			page.Linef("%s and is scaled from the usage of the %d rows that were measured.", introduction, estimate.MeasuredRows)
			return
		}
		page.Linef("%s on each step's first choice, at %d bytes a token.", introduction, llm.BytesPerToken)
		page.Linef("An answer counts as the max_tokens of its row or step, or else as %d tokens. Measure a sample with --limit 50.",
			batchfile.AnswerTokens)
	})
}

func formatEstimatedCost(costUSD *float64) string {
	switch {
	case costUSD == nil:
		return "unknown: prices are not set"
	case *costUSD < 0.01:
		return "under $0.01"
	}
	return fmt.Sprintf("about $%.2f", *costUSD)
}

func formatEstimatedDuration(seconds *float64) string {
	if seconds == nil {
		return "unknown: no rpm or tpm is set"
	}
	return fmt.Sprintf("about %s at the rate limit", time.Duration(*seconds)*time.Second)
}
