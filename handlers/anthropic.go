package handlers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/anthropic"
)

const (
	platformAnthropic = "anthropic"
	platformBedrock   = "bedrock"
	platformVertex    = "vertex"
	platformFoundry   = "foundry"
)

// Anthropic calls a model through Anthropic's messages API. It takes the same jobs as OpenAI, and gives the same outputs.
type Anthropic struct {
	// URL is the base URL, including /v1. Empty means Anthropic's own server.
	URL    string `config:"url"`
	Model  string `config:"model,required"`
	APIKey string `config:"api_key,reloadable"`
	// APIKeyFile, unless empty, is a file that holds the key, and is read again when it changes.
	APIKeyFile string
	// Headers maps header names to templates.
	Headers map[string]string `config:"headers,template"`
	// Params is an object of request parameters, OpenAI's or Anthropic's, which a job's parameters override.
	Params json.RawMessage `config:"params"`
	// Version is the version of the API. Empty means 2026-10-21.
	Version string `config:"version"`
	// Platform is "anthropic", "bedrock", "vertex" or "foundry". When it is empty, it is detected from URL.
	Platform string `config:"platform"`
	// IdleTimeout is the longest silence after a stream's first token. Zero means 1 min.
	IdleTimeout time.Duration `config:"idle_timeout"`
	// Stream, if it points to false, makes every call ask for a whole reply.
	Stream *bool `config:"stream"`
}

// Clone returns a copy that shares no memory with a.
func (a Anthropic) Clone() Handler {
	a.Headers = maps.Clone(a.Headers)
	a.Params = bytes.Clone(a.Params)
	return a
}

// Traits implements Handler.
func (a Anthropic) Traits() Traits { return a.getModelSettings().getTraits("anthropic") }

// Open implements Handler.
func (a Anthropic) Open(*slog.Logger) (Caller, error) {
	version := a.getVersion()
	if _, err := time.Parse(time.DateOnly, version); err != nil {
		return nil, newSettingError(fmt.Errorf("must be a date such as %s, got %.40q", anthropic.DefaultVersion, version), "version")
	}

	platform := a.getPlatform()
	if err := checkOneOf("platform", platform, []string{platformAnthropic, platformBedrock, platformVertex, platformFoundry}); err != nil {
		return nil, err
	}
	settings := a.getModelSettings()
	client, err := settings.parseClient()
	switch {
	case err != nil:
		return nil, err
	case client.Endpoint.HasHeader("Anthropic-Version"):
		return nil, newSettingError(errors.New("remove the anthropic-version header, and set the component's version"), "headers")
	case strings.TrimSpace(a.APIKey)+a.APIKeyFile != "" && (client.Endpoint.HasHeader("Authorization") || client.Endpoint.HasHeader("X-Api-Key")):
		return nil, newSettingError(errors.New("headers also has a credential, and Anthropic accepts only one"), "api_key")
	}

	if platform != platformVertex {
		client.FixedHeader.Set("Anthropic-Version", version)
	}
	return newModelCaller(client, anthropic.NewCodec(anthropic.Settings{
		Model: a.Model, Version: version, BaseURL: settings.baseURL, IsVertex: platform == platformVertex, Defaults: client.Defaults,
	})), nil
}

func (a Anthropic) getPlatform() string {
	host, _ := llm.ParseHost(a.URL)
	switch {
	case a.Platform != "":
		return strings.ToLower(a.Platform)
	case strings.Contains(a.URL, "/projects/") && strings.Contains(a.URL, "/locations/"):
		return platformVertex
	case strings.Contains(host, ".services.ai.azure."):
		return platformFoundry
	case strings.HasPrefix(host, "bedrock-mantle."):
		return platformBedrock
	}
	return platformAnthropic
}

func (a Anthropic) getVersion() string { return cmp.Or(a.Version, anthropic.DefaultVersion) }

func (a Anthropic) getModelSettings() modelSettings {
	settings := modelSettings{
		baseURL: cmp.Or(a.URL, "https://api.anthropic.com/v1"), path: "/messages", idleTimeout: a.IdleTimeout, stream: a.Stream,
		model: a.Model, headers: a.Headers, params: a.Params, apiKey: a.APIKey, apiKeyFile: a.APIKeyFile, apiKeyHeader: "Authorization",
	}
	switch platform := a.getPlatform(); {
	case platform == platformVertex:
		settings.baseURL, _, _ = strings.Cut(settings.baseURL, "/publishers/")
		settings.path = "/publishers/anthropic/models/" + url.PathEscape(a.Model) + anthropic.VertexMethod
	case platform == platformFoundry, platform == platformAnthropic && a.getVersion() < anthropic.DefaultVersion:
		settings.apiKeyHeader = "X-Api-Key"
	}
	return settings
}
