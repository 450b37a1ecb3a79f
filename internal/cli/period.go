package cli

import (
	"time"

	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/endpoint"
)

// PeriodFlags are --since and --until.
type PeriodFlags struct{ since, until string }

// AddFlags registers the flags. subject begins their help, as in "only jobs created".
func (p *PeriodFlags) AddFlags(flags *pflag.FlagSet, subject string) {
	flags.StringVar(&p.since, "since", "", subject+" at or after `TIME`: a duration back from now, a date in UTC or an RFC 3339 time")
	flags.StringVar(&p.until, "until", "", subject+" before `TIME`")
}

// Parse returns the period, or a usage error. A flag that is not given has the zero time.
func (p *PeriodFlags) Parse() (since, until time.Time, err error) {
	since, until, err = endpoint.ParsePeriod(p.since, p.until, time.Now())
	if err != nil {
		return since, until, Usagef("--%w", err)
	}
	return since, until, nil
}
