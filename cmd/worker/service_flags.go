package main

import (
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/embedded"
	"github.com/holdfast/holdfast/internal/cli"
	"github.com/holdfast/holdfast/internal/listen"
	"github.com/holdfast/holdfast/job"
)

// service holds the flags of a worker, its NATS backend and its HTTP API.
type service struct {
	// dataDirectory and natsAddress configure the embedded server.
	dataDirectory, natsAddress string
	// externalURL, if not empty, replaces the embedded server. credentials apply only then.
	externalURL string
	credentials cli.Credentials

	history cli.HistoryFlags
	// redactedHistory is the history's location without its password, or empty for the default.
	redactedHistory string

	httpAddress         string
	namespace           string
	concurrency         int
	replicas            int
	gracePeriod         time.Duration
	logLevel, logFormat string

	// logger is created from logLevel and logFormat before the command runs.
	logger *slog.Logger
}

// addFlags registers the service's flags, and sets cmd.PreRunE to validate them.
func (s *service) addFlags(cmd *cobra.Command, defaultDataDirectory string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&s.dataDirectory, "data", defaultDataDirectory, "`DIR` for the embedded NATS server's data")
	s.history.AddFlags(flags)
	flags.StringVar(&s.natsAddress, "listen", embedded.DefaultListen, "`ADDR` of the embedded NATS server, or off")
	flags.StringVar(&s.httpAddress, "http", "127.0.0.1:8742", "`ADDR` of the HTTP API, or off")
	flags.IntVar(&s.concurrency, "concurrency", 64, "run up to `N` jobs concurrently")
	flags.Var((*job.Duration)(&s.gracePeriod), "grace",
		"how long running calls get to finish at shutdown (default the longest component timeout)")
	flags.StringVar(&s.logLevel, "log-level", "info", "`LEVEL`: debug, info, warn or error")
	flags.StringVar(&s.logFormat, "log-format", "text", "`FORMAT`: text or json")
	flags.StringVar(&s.externalURL, "nats", "", "join the external NATS server or cluster at `URL` instead of embedding one")
	flags.IntVar(&s.replicas, "replicas", 0, "keep `N` copies of the data on a cluster (default automatic)")
	cli.AddNamespaceFlag(flags, &s.namespace)
	s.credentials.AddFlags(flags)
	cli.CompleteFlagValues(cmd, "log-level", "debug", "info", "warn", "error")
	cli.CompleteFlagValues(cmd, "log-format", "text", "json")

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if err := s.validateFlags(flags); err != nil {
			return err
		}
		s.redactedHistory, err = s.history.Validate(flags)
		if err != nil {
			return err
		}
		if flags.Changed("grace") {
			s.gracePeriod = max(s.gracePeriod, time.Nanosecond) // holdfast.WithGrace treats zero as the default.
		}
		return s.createLogger()
	}
}

func (s *service) validateFlags(flags *pflag.FlagSet) error {
	isEmbedded := s.externalURL == ""
	switch {
	case isEmbedded && flags.Changed("nats"):
		return cli.Usagef("--nats is empty: give a URL, or omit it to embed a server")
	case !isEmbedded && (flags.Changed("data") || flags.Changed("listen")):
		return cli.Usagef("--data and --listen are for the embedded server, which --nats replaces")
	case flags.Changed("data") && s.dataDirectory == "":
		return cli.Usagef("--data is empty")
	case s.concurrency < 1:
		return cli.Usagef("--concurrency must be at least 1, got %d", s.concurrency)
	case s.gracePeriod < 0:
		return cli.Usagef("--grace must not be negative, got %s", s.gracePeriod)
	case s.replicas < 0 || s.replicas > 5:
		return cli.Usagef("--replicas must be between 1 and 5, got %d", s.replicas)
	case isEmbedded && s.replicas > 1:
		return cli.Usagef("--replicas %d needs a cluster: name it with --nats", s.replicas)
	}

	for _, name := range []string{"creds", "nkey", "nats-user", "user", "password", "token", "tlscert", "tlskey", "tlsca"} {
		if isEmbedded && flags.Changed(name) {
			return cli.Usagef("--%s is for joining a server with --nats; the embedded server uses HOLDFAST_TOKEN", name)
		}
	}
	if err := validateAddress("--listen", s.natsAddress); err != nil {
		return err
	}
	return validateAddress("--http", s.httpAddress)
}

func validateAddress(flagName, address string) error {
	if address == listen.Off {
		return nil
	}
	if _, err := listen.Resolve(address, cli.GetToken()); err != nil {
		return cli.Usagef("%s: %w", flagName, err)
	}
	return nil
}

func (s *service) createLogger() error {
	var level slog.Level
	if err := level.UnmarshalText([]byte(s.logLevel)); err != nil {
		return cli.Usagef("--log-level must be debug, info, warn or error, got %q", s.logLevel)
	}

	options := &slog.HandlerOptions{Level: level}
	switch s.logFormat {
	case "text":
		s.logger = slog.New(slog.NewTextHandler(os.Stderr, options))
	case "json":
		s.logger = slog.New(slog.NewJSONHandler(os.Stderr, options))
	default:
		return cli.Usagef("--log-format must be text or json, got %q", s.logFormat)
	}
	return nil
}
