package main

import (
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/internal/cli"
)

func TestFormatProgress_RemainingTimeUsesRecentRate(t *testing.T) {
	t.Parallel()
	var meter rateMeter
	start := time.Now()
	meter.addSample(start, 0)
	meter.addSample(start.Add(time.Hour), 100)
	meter.addSample(start.Add(time.Hour+10*time.Second), 120)

	b := client.Batch{State: "running", Done: 118, Failed: 2, Pending: 180, SpentUSD: 0.5, Reason: "rate limit"}
	assert.Equal(t, "progress", formatProgress(b, meter.computeRate()), "118 done, 2 failed, 2.0/s, $0.5000, 1m30s left (rate limit)")
}

func TestConfirm_AcceptsOnlyYes(t *testing.T) {
	t.Parallel()
	for answer, expected := range map[string]bool{"y\n": true, "YES\r\n": true, "\n": false, "no\n": false, "": false} {
		cmd := &cobra.Command{}
		cmd.SetIn(strings.NewReader(answer))
		cmd.SetErr(io.Discard)
		err := cli.Confirm(t.Context(), cmd, "Delete it?")
		assert.Equal(t, "confirmed by "+strconv.Quote(answer), err == nil, expected)
	}
}

func TestEscapingWriter_EscapesControlCharacters(t *testing.T) {
	t.Parallel()
	var output strings.Builder
	_, err := io.WriteString(escapingWriter{destination: &output}, "\"\u009b2J\"\n")
	assert.NoError(t, err)
	assert.Equal(t, "output", output.String(), `"\u009b2J"`+"\n")
}
