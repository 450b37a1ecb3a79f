package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/listen"
)

// localWorkerFlags holds the flags of the worker that --config runs inside the command.
type localWorkerFlags struct {
	configPath    string
	dataDirectory string
	concurrency   int
	history       cli.HistoryFlags
}

func (l *localWorkerFlags) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&l.configPath, "config", "c", "", "run a worker with the configuration `FILE` until the batch finishes")
	flags.StringVar(&l.dataDirectory, "data", "holdfast-data", "with --config, the `DIR` that stores the batch for a later run")
	flags.IntVar(&l.concurrency, "concurrency", 64, "with --config, run up to `N` rows at once")
	l.history.AddFlags(flags)
}

func (l *localWorkerFlags) isEnabled() bool { return l.configPath != "" }

func (l *localWorkerFlags) checkFlags(flags *pflag.FlagSet) error {
	switch {
	case !l.isEnabled() && (flags.Changed("data") || flags.Changed("concurrency")):
		return cli.Usagef("--data and --concurrency need --config")
	case !l.isEnabled() && (flags.Changed("history") || flags.Changed("adopt-history")):
		return cli.Usagef("--history and --adopt-history need --config")
	case l.isEnabled() && flags.Changed("nats"):
		return cli.Usagef("--config starts a local worker, and --nats uses running workers: give only one of them")
	case l.concurrency < 1:
		return cli.Usagef("--concurrency must be 1 or more, got %d", l.concurrency)
	case l.isEnabled():
		_, err := l.history.Validate(flags)
		return err
	}
	return nil
}

// runOnLocalWorker runs the batch on an embedded server and a worker, which both exit with the command.
func (f *fileCommand) runOnLocalWorker(ctx context.Context) (err error) {
	cfg, err := config.Load(f.localWorker.configPath)
	if err != nil {
		return cli.Usagef("%w", err)
	}
	directory := f.localWorker.dataDirectory
	if f.isDryRun {
		directory, err = os.MkdirTemp("", "holdfast-dry-run-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(directory)
	}

	server, err := f.startEmbeddedServer(directory)
	if errors.Is(err, embedded.ErrLocked) {
		return fmt.Errorf("%w: omit --config to use a running worker, or name another directory with --data", err)
	}
	if err != nil {
		return err
	}
	defer func() {
		closeErr := server.Close()
		if err == nil {
			err = closeErr
		}
	}()

	nc, err := server.Connect()
	if err != nil {
		return err
	}
	defer nc.Close()
	worker, err := holdfast.New(ctx, nc, cfg, f.buildWorkerOptions()...)
	if err != nil {
		return err
	}
	defer worker.Client().Close()

	// The rows are stored before the worker starts, so that it runs no row that was removed from the file since the last run.
	session := cli.Session{Output: cli.NewOutput(f.cmd), Client: worker.Client()}
	receipt, err := f.submitFile(ctx, session)
	if err != nil || f.isDryRun {
		return err
	}
	session.Notef("%s", receipt)
	return f.runWorkerUntilFinished(ctx, session, worker)
}

func (f *fileCommand) buildWorkerOptions() []holdfast.Option {
	options := []holdfast.Option{
		holdfast.WithNamespace(f.getNamespace()),
		holdfast.WithOnlyBatch(f.spec.Name),
		holdfast.WithConcurrency(f.localWorker.concurrency),
		holdfast.WithLogger(f.newLogger()),
	}
	if f.isDryRun {
		return options // The history belongs to --data, and a dry run uses a temporary directory.
	}

	options = append(options, holdfast.WithHistory(f.localWorker.history.GetLocation()))
	if f.localWorker.history.ShouldAdopt {
		options = append(options, holdfast.WithAdoptedHistory())
	}
	return options
}

// startEmbeddedServer starts a server that stores its data in directory and listens on no port.
func (f *fileCommand) startEmbeddedServer(directory string) (*embedded.Server, error) {
	return embedded.Start(embedded.Options{Dir: directory, Listen: listen.Off, Logger: f.newLogger()})
}

func (f *fileCommand) getNamespace() string { return f.cmd.Flag("namespace").Value.String() }

// newLogger returns a logger for errors only, because the progress line and the results already report failed calls.
func (f *fileCommand) newLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(f.cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
}

// runWorkerUntilFinished runs worker while it waits for the batch's results, and then drains the worker.
func (f *fileCommand) runWorkerUntilFinished(ctx context.Context, session cli.Session, worker *holdfast.Worker) error {
	runCtx, cancelRun := context.WithCancel(ctx)
	defer cancelRun()
	workerResult := make(chan error, 1)
	go func() {
		defer cancelRun()
		workerResult <- worker.Run(runCtx)
	}()

	waitErr := waitForResults(runCtx, f.cmd, session, f.spec.Name, f.outputPath)
	cancelRun()
	if err := <-workerResult; err != nil {
		return err
	}

	// The errors of waitForResults give advice for workers that keep running, so these two cases replace them.
	if waitErr != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped batch %s: run the same command again to resume it", f.spec.Name)
	}
	if _, ok := errors.AsType[pauseError](waitErr); ok {
		return f.explainLocalPause(ctx, session, waitErr)
	}
	if f.outputPath == "" {
		session.Notef("The results are kept in %s: run the same command with --out FILE to write them.", f.localWorker.dataDirectory)
	}
	return waitErr
}

// explainLocalPause reads the batch again, because more rows may have finished during the drain.
// It returns cause if the batch is no longer paused.
func (f *fileCommand) explainLocalPause(ctx context.Context, session cli.Session, cause error) error {
	b, err := session.Client.Batch(ctx, f.spec.Name)
	if err != nil || b.PausedBy == "" {
		return cause
	}
	return newLocalPauseError(b)
}
