package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast/holdfast/job"
)

// ReadJSON returns the JSON that the value of a flag stands for: the value itself, the content of @FILE, or standard
// input for @-. flagName is used in errors.
func ReadJSON(cmd *cobra.Command, flagName, value string) (json.RawMessage, error) {
	path, isFile := strings.CutPrefix(value, "@")
	if !isFile {
		return json.RawMessage(value), nil
	}
	return ReadUntilCancelled(cmd.Context(), func() (json.RawMessage, error) {
		return readInputFile(cmd.InOrStdin(), flagName, path)
	})
}

// readInputFile reads path, or stdin if path is "-". It accepts UTF-8, and UTF-16 with a byte order mark.
func readInputFile(stdin io.Reader, flagName, path string) (json.RawMessage, error) {
	source := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, Usagef("%s: %w", flagName, err)
		}
		defer file.Close()
		source = file
	}

	data, err := io.ReadAll(io.LimitReader(transform.NewReader(source, unicode.BOMOverride(transform.Nop)), job.MaxBody+1))
	switch {
	case err != nil:
		return nil, Usagef("%s: %w", flagName, err)
	case len(data) > job.MaxBody:
		return nil, fmt.Errorf("%s @%s is %w", flagName, path, job.ErrTooLarge)
	}
	return data, nil
}

// ReadUntilCancelled returns the result of read, or an error as soon as ctx is cancelled. It is meant for standard
// input, where a read cannot be interrupted: after a cancellation, read continues in its goroutine.
func ReadUntilCancelled[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var (
		value, zero T
		err         error
	)
	done := make(chan struct{})
	go func() {
		defer close(done)
		value, err = read()
	}()

	select {
	case <-done:
		return value, err
	case <-ctx.Done():
		return zero, errors.New("interrupted")
	}
}
