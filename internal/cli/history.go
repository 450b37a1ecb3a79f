package cli

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/history/sqlhistory"
)

// HistoryFlags say where a worker archives finished jobs.
type HistoryFlags struct {
	location flagOrVariable
	// ShouldAdopt is --adopt-history. It has no environment variable, because it is meant for a single start.
	ShouldAdopt bool
}

// AddFlags registers --history and --adopt-history.
func (h *HistoryFlags) AddFlags(flags *pflag.FlagSet) {
	h.location.variableName = "HOLDFAST_HISTORY"
	flags.StringVar(&h.location.flagValue, "history", "",
		"archive finished jobs at `LOCATION`: a SQLite file or a postgres:// URL ($HOLDFAST_HISTORY, then history.db in --data)")
	flags.BoolVar(&h.ShouldAdopt, "adopt-history", false, "accept a history database that lacks jobs which were archived before")
}

// GetLocation returns the value for holdfast.WithHistory, which may contain a password. Empty means the default.
func (h *HistoryFlags) GetLocation() string { return h.location.getValue() }

// Validate returns a usage error for a malformed location. Otherwise it returns the location without its password,
// or "" if none is given. It does not connect to the database.
func (h *HistoryFlags) Validate(flags *pflag.FlagSet) (redactedLocation string, err error) {
	if flags.Changed("history") && h.location.flagValue == "" {
		return "", Usagef("--history is empty: give a file or a postgres:// URL, or omit it")
	}
	if h.GetLocation() == "" {
		return "", nil
	}

	database, err := sqlhistory.Open(h.GetLocation())
	if err != nil {
		return "", Usagef("--history or HOLDFAST_HISTORY: %w", err)
	}
	if err := database.Close(); err != nil {
		return "", fmt.Errorf("--history or HOLDFAST_HISTORY: %w", err)
	}
	return database.String(), nil
}
