package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/cli"
)

// inputFile is the input of "submit file" as a regular file, which can be read more than once.
type inputFile struct {
	path string
	// displayName identifies the input in messages.
	displayName string
	// stem is the input's part of the default batch name: the file's name without its extension, or a hash of a stream.
	stem string
	// isTemporary means that path is a copy of standard input or of a pipe.
	isTemporary bool
}

// openInput resolves the FILE argument. It copies standard input ("-") or a pipe to a temporary file.
// It refuses standard input that is redirected from outputPath.
func openInput(cmd *cobra.Command, path, outputPath string) (inputFile, error) {
	if path == "-" {
		stdinInfo, _ := os.Stdin.Stat() // os.SameFile returns false for a nil FileInfo.
		outputInfo, err := os.Stat(outputPath)
		if err == nil && outputInfo.Mode().IsRegular() && os.SameFile(stdinInfo, outputInfo) {
			return inputFile{}, cli.Usagef("--out %s would replace the input", outputPath)
		}
		openStdin := func() (io.ReadCloser, error) { return io.NopCloser(os.Stdin), nil }
		return copyToTemporaryFile(cmd.Context(), "standard input", openStdin)
	}

	info, err := os.Stat(path)
	switch {
	case err != nil:
		return inputFile{}, cli.Usagef("%s: %w", path, errors.Unwrap(err))
	case info.IsDir():
		return inputFile{}, cli.Usagef("%s is a directory", path)
	case !info.Mode().IsRegular():
		return copyToTemporaryFile(cmd.Context(), path, func() (io.ReadCloser, error) { return os.Open(path) })
	}
	return inputFile{path: path, displayName: path, stem: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))}, nil
}

// copyToTemporaryFile copies the stream that openStream returns. The stem is a hash of the content, so that the same
// content resumes its batch, and other content does not replace that batch.
func copyToTemporaryFile(ctx context.Context, displayName string, openStream func() (io.ReadCloser, error)) (inputFile, error) {
	file, err := os.CreateTemp("", "holdfast-input-")
	if err != nil {
		return inputFile{}, fmt.Errorf("create a temporary copy of %s: %w", displayName, err)
	}
	input := inputFile{path: file.Name(), displayName: displayName, isTemporary: true}

	hasher := sha256.New()
	_, copyErr := cli.ReadUntilCancelled(ctx, func() (int64, error) {
		stream, err := openStream()
		if err != nil {
			return 0, err
		}
		defer stream.Close()
		return io.Copy(io.MultiWriter(file, hasher), stream)
	})
	if err := errors.Join(copyErr, file.Close()); err != nil {
		input.removeTemporaryFile()
		return inputFile{}, fmt.Errorf("read %s: %w", displayName, err)
	}

	input.stem = fmt.Sprintf("stdin-%x", hasher.Sum(nil)[:6])
	return input, nil
}

func (f inputFile) removeTemporaryFile() {
	if f.isTemporary {
		_ = os.Remove(f.path)
	}
}

// wrapReadError converts an error from reading the file to a usage error that names the input.
func (f inputFile) wrapReadError(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; nothing was submitted")
	}
	return cli.Usagef("%s: %s", f.displayName, strings.TrimPrefix(err.Error(), f.path+": "))
}

var invalidNameCharacters = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// buildBatchName returns the default batch name, "pipeline-stem". If that name must be sanitized or truncated,
// it ends with a hash of the original, so that two different stems do not produce the same name.
func buildBatchName(pipeline, stem string) string {
	const (
		maxNameLength = 64
		hashSize      = 4
		suffixLength  = len("-") + 2*hashSize
	)
	originalName := pipeline + "-" + stem
	name := invalidNameCharacters.ReplaceAllString(originalName, "_")
	if name == originalName && len(name) <= maxNameLength {
		return name
	}
	hash := sha256.Sum256([]byte(originalName))
	return fmt.Sprintf("%s-%x", name[:min(len(name), maxNameLength-suffixLength)], hash[:hashSize])
}
