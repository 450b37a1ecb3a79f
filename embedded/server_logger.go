package embedded

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
)

// serverLogger implements server.Logger. It forwards warnings and errors to slog, and keeps the first fatal error for Start.
type serverLogger struct {
	output      *slog.Logger
	fatalErrors chan error
	// hasDiskFullError means that a write has failed because the disk was full. Only its log reports
	// that for every kind of NATS file.
	hasDiskFullError atomic.Bool
}

func newServerLogger(output *slog.Logger) *serverLogger {
	return &serverLogger{output: output, fatalErrors: make(chan error, 1)}
}

// takeFatalError returns the first fatal error since the last call, or nil.
func (l *serverLogger) takeFatalError() error {
	select {
	case err := <-l.fatalErrors:
		return err
	default:
		return nil
	}
}

func (l *serverLogger) Noticef(string, ...any) {}
func (l *serverLogger) Debugf(string, ...any)  {}
func (l *serverLogger) Tracef(string, ...any)  {}

func (l *serverLogger) Warnf(format string, args ...any) {
	// These two warnings concern settings that this package chooses, and that a user cannot change.
	if strings.HasPrefix(format, "Maximum payloads over") || strings.HasPrefix(format, "Plaintext passwords detected") {
		return
	}
	message := fmt.Sprintf(format, args...)
	l.detectDiskFull(message)
	l.output.Warn("embedded NATS", "detail", message)
}

func (l *serverLogger) Errorf(format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	l.detectDiskFull(message)
	l.output.Error("embedded NATS", "detail", message)
}

func (l *serverLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	select {
	case l.fatalErrors <- errors.New(strings.TrimSpace(fmt.Sprintf(format, args...))):
	default:
	}
}

func (l *serverLogger) detectDiskFull(message string) {
	if strings.Contains(message, errDiskFull.Error()) {
		l.hasDiskFullError.Store(true)
	}
}
