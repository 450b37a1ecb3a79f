package cli

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/client"
)

// DefaultNamespace is the default value of --namespace.
const DefaultNamespace = "holdfast"

// AddNamespaceFlag registers --namespace.
func AddNamespaceFlag(flags *pflag.FlagSet, namespace *string) {
	flags.StringVar(namespace, "namespace", DefaultNamespace, "`NAME` that separates this system from others on the same NATS")
}

// Session is a command's output and its client of a running system.
type Session struct {
	Output
	Client *client.Client
}

// sessionFlags are the flags that say which system a command connects to.
type sessionFlags struct {
	flagSet     *pflag.FlagSet
	serverURLs  string
	namespace   string
	credentials Credentials
}

// AttachSession makes cmd connect to a running system and call run, and returns cmd. It adds the connection flags,
// so call it after adding the command's own. A PreRunE of cmd runs before the connection is opened.
func AttachSession(cmd *cobra.Command, run func(ctx context.Context, session Session, args []string) error) *cobra.Command {
	flagSet := cmd.Flags()
	flags := &sessionFlags{flagSet: flagSet}
	flagSet.SortFlags = false
	flagSet.Bool("json", false, "print what the HTTP API returns")
	flagSet.StringVar(&flags.serverURLs, "nats", "", "NATS `URL` ($NATS_URL, then "+nats.DefaultURL+")")
	AddNamespaceFlag(flagSet, &flags.namespace)
	flags.credentials.AddFlags(flagSet)
	flags.registerPipelineCompletion(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return flags.runInSession(cmd, func(session Session) error { return run(cmd.Context(), session, args) })
	}
	return cmd
}

// runInSession connects, calls run and disconnects.
func (f *sessionFlags) runInSession(cmd *cobra.Command, run func(Session) error) error {
	output := NewOutput(cmd)
	if !f.flagSet.Changed("nats") {
		f.serverURLs = GetDefaultURL()
	}
	onDisconnect := func(*nats.Conn, error) { output.Notef("Lost the connection to NATS; reconnecting.") }
	conn, err := f.credentials.Connect(f.serverURLs, nats.Name(cmd.CommandPath()), nats.DisconnectErrHandler(onDisconnect))
	if err != nil {
		return err
	}
	defer conn.Close()

	jobClient, err := client.New(cmd.Context(), conn, client.Options{Namespace: f.namespace})
	if err != nil {
		return err
	}
	defer jobClient.Close()
	return run(Session{Output: output, Client: jobClient})
}
