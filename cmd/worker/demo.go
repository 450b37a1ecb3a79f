package main

import (
	"context"
	"os"
	"os/exec"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/demo"
)

func newDemoCommand() *cobra.Command {
	const summary = "Run a worker on fake providers that fail intermittently"
	var workerService service
	cmd := &cobra.Command{
		Use:   "demo",
		Short: summary,
		Long:  summary + ", with one job per second.\nIt needs no keys or files, and its data is temporary unless --data is given.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, &workerService) },
	}
	workerService.addFlags(cmd, "")
	return cmd
}

func runDemo(cmd *cobra.Command, workerService *service) error {
	if workerService.dataDirectory == "" && workerService.externalURL == "" {
		directory, err := os.MkdirTemp("", "holdfast-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(directory)
		workerService.dataDirectory = directory
		if !cmd.Flags().Changed("history") {
			workerService.history = cli.HistoryFlags{} // HOLDFAST_HISTORY belongs to a permanent data directory.
			workerService.redactedHistory = ""
		}
	}

	providers := demo.Start()
	defer providers.Close()
	output := cli.NewOutput(cmd)
	return workerService.runUntilSignal(cmd.Context(), providers.Config(), serviceHooks{
		beforeSetup: func(ctx context.Context, conn *nats.Conn) error {
			return demo.CheckNamespace(ctx, conn, workerService.namespace)
		},
		whileRunning: func(ctx context.Context, jobClient *client.Client, urls serviceURLs) {
			instructions := formatInstructions(urls, workerService.namespace, providers.GetFirstDeadLetterID())
			_ = output.Linef("%s", instructions) // The demo runs even if they cannot be printed.
			providers.GenerateLoad(ctx, jobClient, func(line string) { output.Notef("%s", line) })
		},
	})
}

// formatInstructions describes the demo, and lists commands that work as printed in another terminal in the same
// directory.
func formatInstructions(urls serviceURLs, namespace, deadLetterID string) string {
	var commands []string
	if urls.nats != "" {
		worker, submit := getProgramPaths()
		flags := ""
		if urls.nats != nats.DefaultURL || urls.nats != cli.GetDefaultURL() {
			flags += " --nats " + cli.QuoteShellWord(urls.nats)
		}
		if namespace != cli.DefaultNamespace {
			flags += " --namespace " + cli.QuoteShellWord(namespace)
		}
		commands = append(commands,
			submit+` job chat "What is the capital of France?" --wait`+flags,
			submit+` job chat "Explain the tides." --stream`+flags,
			submit+` job research --input '{"topic": "tides"}' --id tides --wait`+flags,
			submit+" get tides"+flags,
			worker+" dlq list"+flags,
			worker+" dlq show "+deadLetterID+flags,
			worker+" dlq replay --all"+flags)
	}
	if urls.http != "" {
		curl := "curl -s "
		if cli.GetToken() != "" {
			curl += `-H "Authorization: Bearer $HOLDFAST_TOKEN" `
		}
		commands = append(commands,
			curl+cli.QuoteShellWord(urls.http+"/jobs?wait=30s")+` -d '{"pipeline": "chat", "input": "Hello"}'`,
			curl+cli.QuoteShellWord(urls.http+"/dlq/stats"))
	}

	text := "\nThe demo sends one job a second to three fake models. Some jobs are retried, some fall back,\n" +
		"and some end in the dead-letter queue. In the research pipeline the search hangs, so a backup\n" +
		"agent takes over. Ctrl-C stops the demo.\n"
	if len(commands) > 0 {
		text += "\nIn another terminal, try:\n\n  " + strings.Join(commands, "\n  ") + "\n"
	}
	return text
}

// getProgramPaths returns the shell words that run each command. If submit is installed in the same directory as
// this program, they follow os.Args[0]. Otherwise they use "go run", for a clone of the repository.
func getProgramPaths() (worker, submit string) {
	if prefix, ok := strings.CutSuffix(strings.TrimSuffix(os.Args[0], ".exe"), "worker"); ok {
		if _, err := exec.LookPath(prefix + "submit"); err == nil {
			return cli.QuoteShellWord(prefix + "worker"), cli.QuoteShellWord(prefix + "submit")
		}
	}
	return "go run ./cmd/worker", "go run ./cmd/submit"
}
