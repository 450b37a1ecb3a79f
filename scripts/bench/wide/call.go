//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/scripts/internal/proc"
)

// interfaceKind is one of the interfaces through which a user reaches Holdfast.
type interfaceKind string

const (
	goInterface   interfaceKind = "Go"
	cliInterface  interfaceKind = "CLI"
	httpInterface interfaceKind = "HTTP"
	natsInterface interfaceKind = "NATS"
)

// call describes one operation in each interface that supports it. T is the type of the response.
type call[T any] struct {
	callGo func() (T, error)

	// command is a program and its arguments, separated by spaces.
	command string
	stdin   []byte

	// route is an HTTP method and a path, separated by a space.
	route string
	body  []byte

	callNATS func() ([]byte, error)

	// decode parses the response of every interface except Go. Nil means that the response is JSON.
	decode func([]byte, *T) error
	// check verifies the response.
	check func(T) error
}

// measureLatency makes the call through one interface. The duration excludes decoding and checking the response.
func (c call[T]) measureLatency(ctx context.Context, s *system, kind interfaceKind) (elapsed time.Duration, err error) {
	var response T
	var encoded []byte
	start := time.Now()
	switch kind {
	case goInterface:
		response, err = c.callGo()
	case cliInterface:
		encoded, err = s.runCLI(ctx, c.command, c.stdin)
	case httpInterface:
		encoded, err = s.sendHTTPRequest(ctx, c.route, c.body)
	case natsInterface:
		encoded, err = c.callNATS()
	}
	elapsed = time.Since(start)

	if c.decode == nil {
		c.decode = jsonx.Unmarshal[T]
	}
	if err == nil && kind != goInterface {
		err = c.decode(encoded, &response)
	}
	if err != nil {
		return 0, err
	}
	return elapsed, c.check(response)
}

// runCLI runs command against the system with the --json flag, and returns its standard output.
func (s *system) runCLI(ctx context.Context, command string, stdin []byte) ([]byte, error) {
	args := strings.Fields(command)
	cmd := proc.Command(filepath.Join(s.binaryDirectory, args[0]), append(args[1:], "--json", "--nats", s.natsURL)...)
	var stdout, stderr bytes.Buffer
	cmd.Stdin = bytes.NewReader(stdin)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr

	if err := proc.Run(ctx, cmd); err != nil {
		return nil, fmt.Errorf("%s: %w: %s", command, err, &stderr)
	}
	return stdout.Bytes(), nil
}

func (s *system) sendHTTPRequest(ctx context.Context, route string, body []byte) ([]byte, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, s.apiURL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()

	responseBody, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode > http.StatusAccepted {
		err = fmt.Errorf("%s: %s: %s", route, response.Status, responseBody)
	}
	return responseBody, err
}

func checkEqual[T comparable](description string, actual, expected T) error {
	if actual != expected {
		return fmt.Errorf("%s: actual %s, expected %s",
			description, job.TruncateString(fmt.Sprint(actual), 200), job.TruncateString(fmt.Sprint(expected), 200))
	}
	return nil
}
