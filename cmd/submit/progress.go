package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/cli"
)

const (
	pollInterval = 250 * time.Millisecond
	// rateWindow is the period over which the rate is averaged. It is short, so that the remaining time recovers after an outage.
	rateWindow = time.Minute
)

// watchBatch shows the progress of a batch, and returns the batch once it is done, cancelled or paused automatically.
// After the first read it keeps polling through errors, such as an outage of NATS, and shows them in the progress line.
func watchBatch(ctx context.Context, cmd *cobra.Command, session cli.Session, name string) (client.Batch, error) {
	b, err := session.Client.Batch(ctx, name)
	if err != nil {
		return b, err
	}
	rowCount := b.Rows
	progress := cli.NewProgress(cmd.ErrOrStderr(), rowCount)
	defer func() { progress.Close() }()
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()

	var meter rateMeter
	for b.State != "done" && b.State != "cancelled" && b.PausedBy == "" {
		if b.Rows != rowCount { // Another submit has replaced the rows.
			progress.Close()
			rowCount = b.Rows
			progress = cli.NewProgress(cmd.ErrOrStderr(), rowCount)
		}
		terminalCount := b.Done + b.Failed + b.Cancelled
		meter.addSample(time.Now(), terminalCount)
		progress.Set(terminalCount, formatProgress(b, meter.computeRate()))

		select {
		case <-ctx.Done():
			return b, ctx.Err()
		case <-ticker.C:
		}

		latest, err := session.Client.Batch(ctx, name)
		switch {
		case err == nil:
			b = latest
		case errors.Is(err, client.ErrNotFound):
			return b, fmt.Errorf("batch %s was deleted: %w", name, err)
		default:
			b.Reason = err.Error()
		}
	}
	return b, nil
}

// rateMeter measures how fast rows reach a terminal state. Its zero value has no samples.
type rateMeter struct {
	// samples covers the last rateWindow, oldest first.
	samples []rateSample
}

type rateSample struct {
	takenAt       time.Time
	terminalCount int
}

func (m *rateMeter) addSample(now time.Time, terminalCount int) {
	m.samples = append(m.samples, rateSample{takenAt: now, terminalCount: terminalCount})
	for now.Sub(m.samples[0].takenAt) > rateWindow {
		m.samples = m.samples[1:]
	}
}

// computeRate returns the rows per second between the oldest and the newest sample. It needs at least one sample.
func (m *rateMeter) computeRate() float64 {
	oldest := m.samples[0]
	newest := m.samples[len(m.samples)-1]
	if newest.terminalCount <= oldest.terminalCount || !newest.takenAt.After(oldest.takenAt) {
		return 0
	}
	return float64(newest.terminalCount-oldest.terminalCount) / newest.takenAt.Sub(oldest.takenAt).Seconds()
}

// formatProgress returns the text beside the progress bar.
func formatProgress(b client.Batch, rowsPerSecond float64) string {
	text := fmt.Sprintf("%d done, %d failed, %.1f/s", b.Done, b.Failed, rowsPerSecond)
	if b.SpentUSD > 0 {
		text += fmt.Sprintf(", $%.4f", b.SpentUSD)
	}
	if b.State != "running" {
		text += ", " + b.State
	} else if rowsPerSecond > 0 {
		text += fmt.Sprintf(", %s left", time.Duration(float64(b.Pending)/rowsPerSecond)*time.Second)
	}
	if b.Reason != "" {
		text += " (" + b.Reason + ")"
	}
	return text
}
