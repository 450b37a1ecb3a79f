package handlers

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/mcpclient"
)

// MCP calls one tool of a Model Context Protocol server with the step's arguments, or else the job's input.
// The output is the result's structured content, or else its text, or else its list of content.
type MCP struct {
	// URL is the endpoint of a server that speaks streamable HTTP. Either it or Command is set.
	URL string `config:"url"`
	// Headers are sent with every request to URL. They are not templates, because jobs share a session.
	Headers map[string]string `config:"headers"`
	// Command is the program and arguments of a server that speaks stdio. It is not passed to a shell.
	Command []string `config:"command"`
	// Env is added to the few variables, such as PATH and HOME, that Command inherits.
	Env map[string]string `config:"env"`
	// Dir is the working directory of Command. Empty means that of the worker.
	Dir string `config:"dir,path"`
	// Tool is the tool's name.
	Tool string `config:"tool,required"`
}

// Clone returns a copy that shares no memory with m.
func (m MCP) Clone() Handler {
	m.Headers = maps.Clone(m.Headers)
	m.Command = slices.Clone(m.Command)
	m.Env = maps.Clone(m.Env)
	return m
}

// Traits implements Handler.
func (m MCP) Traits() Traits {
	traits := Traits{Kind: "mcp", Preset: "mcp_server", Timeout: 10 * time.Second, Secrets: m.getCommand().ListSecrets()}
	if _, secrets, err := m.parseHTTPServer(); err == nil {
		traits.Secrets = secrets
	}
	return traits
}

// Open implements Handler. The first call starts the server or connects to it.
func (m MCP) Open(log *slog.Logger) (Caller, error) {
	server, err := m.parseServer(log)
	if err != nil {
		return nil, err
	}
	return mcpCaller{client: mcpclient.New(server, m.Tool, m.Traits().Secrets)}, nil
}

func (m MCP) parseServer(log *slog.Logger) (mcpclient.Server, error) {
	switch {
	case strings.TrimSpace(m.Tool) == "":
		return nil, newSettingError(errors.New("must be the name of one of the server's tools"), "tool")
	case m.URL == "" && len(m.Command) == 0:
		return nil, errors.New("set url to connect to a running server, or command to start one")
	case m.URL != "" && len(m.Command) > 0:
		return nil, newSettingError(errors.New("url is set too: remove either url or command"), "command")
	case m.URL != "" && len(m.Env) > 0:
		return nil, newSettingError(errors.New("applies only to a command: use headers with a url"), "env")
	case m.URL == "" && len(m.Headers) > 0:
		return nil, newSettingError(errors.New("applies only to a url: use env with a command"), "headers")
	case m.URL == "":
		return m.parseStdioServer(log)
	}
	server, _, err := m.parseHTTPServer()
	return server, err
}

// parseHTTPServer returns the server at m.URL, and the secrets in m.URL and m.Headers.
func (m MCP) parseHTTPServer() (server mcpclient.Server, secrets []string, err error) {
	errTemplate := errors.New("cannot be a template, because jobs share a session: pass a job's values as the tool's arguments")
	if strings.Contains(m.URL, "{{") {
		return nil, nil, newSettingError(errTemplate, "url")
	}
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		if httpclient.IsHeaderName(name) && strings.Contains(m.Headers[name], "{{") {
			return nil, nil, newSettingError(errTemplate, "headers", name)
		}
	}

	endpoint, err := HTTP{URL: m.URL, Headers: m.Headers}.parseEndpoint()
	if err != nil {
		return nil, nil, err
	}
	server, err = mcpclient.NewHTTPServer(endpoint)
	if err != nil {
		return nil, nil, newSettingError(err, "url")
	}
	return server, endpoint.Secrets, nil
}

func (m MCP) parseStdioServer(log *slog.Logger) (mcpclient.Server, error) {
	if strings.TrimSpace(m.Command[0]) == "" {
		return nil, newSettingError(errors.New("must start with a program, as in [npx, -y, some-server]"), "command")
	}
	for name := range m.Env {
		// The error omits the name, which may be a whole assignment with its credential.
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return nil, newSettingError(errors.New("a variable's name must be one word, such as API_KEY"), "env")
		}
	}
	return mcpclient.NewStdioServer(m.getCommand(), log), nil
}

func (m MCP) getCommand() mcpclient.Command {
	return mcpclient.Command{Args: m.Command, Env: m.Env, Dir: m.Dir}
}

type mcpCaller struct{ client *mcpclient.Client }

func (c mcpCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	output, err := c.client.CallTool(ctx, req.toCall())
	return Reply{Output: output}, err
}

func (c mcpCaller) Close() error {
	c.client.Close()
	return nil
}
