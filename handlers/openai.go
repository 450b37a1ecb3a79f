package handlers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"log/slog"
	"maps"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
	"github.com/holdfast/holdfast/internal/llm/responses"
)

const (
	chatPath      = "/chat/completions"
	responsesPath = "/responses"
)

// OpenAI calls a model through OpenAI's chat completions or Responses API, on any server that speaks one.
// The output is the answer's text, or the assistant's message if it calls tools.
type OpenAI struct {
	// URL is the base URL, to which /chat/completions or /responses is appended. Empty means OpenAI's own server.
	URL   string `config:"url"`
	Model string `config:"model,required"`
	// APIKey may be empty for a server that needs none.
	APIKey string `config:"api_key,reloadable"`
	// APIKeyFile, unless empty, is a file that holds the key, and is read again when it changes.
	APIKeyFile string
	// Headers maps header names to templates.
	Headers map[string]string `config:"headers,template"`
	// Params is an object of request parameters, such as temperature, which a job's parameters override.
	Params json.RawMessage `config:"params"`
	// Server is "openai", "azure", "ollama" or "compatible". When it is empty, it is detected from URL.
	Server string `config:"server"`
	// API is "chat" or "responses". When it is empty, a request uses the chat API unless the model needs the other for it.
	API string `config:"api"`
	// IdleTimeout is the longest silence after a stream's first token. Zero means 1 min.
	IdleTimeout time.Duration `config:"idle_timeout"`
	// Stream, if it points to false, makes every call ask for a whole reply.
	Stream *bool `config:"stream"`
}

// Clone returns a copy that shares no memory with o.
func (o OpenAI) Clone() Handler {
	o.Headers = maps.Clone(o.Headers)
	o.Params = bytes.Clone(o.Params)
	return o
}

// Traits implements Handler.
func (o OpenAI) Traits() Traits { return o.getModelSettings().getTraits("openai") }

// Open implements Handler.
func (o OpenAI) Open(*slog.Logger) (Caller, error) {
	if err := o.checkServer(); err != nil {
		return nil, err
	}
	if err := checkOneOf("api", string(o.getAPI()), []string{string(llm.APIChat), string(llm.APIResponses)}); err != nil {
		return nil, err
	}
	settings := o.getModelSettings()
	client, err := settings.parseClient()
	if err != nil {
		return nil, err
	}

	server := o.getServer()
	responsesCodec := responses.NewCodec(o.Model, settings.baseURL, openai.AcceptsSchema(o.Model, server), client.Defaults)
	if o.getAPI() == llm.APIResponses {
		return newModelCaller(client, responsesCodec), nil
	}
	if o.API == "" && !strings.Contains(o.URL, "/openai/deployments/") { // Azure has no Responses API under a deployment.
		settings.baseURL = strings.Replace(settings.baseURL, chatPath, "", 1)
		settings.path = responsesPath
		responsesClient, err := settings.parseClient()
		if err != nil {
			return nil, err
		}
		client.Responses = &llm.Route{Endpoint: responsesClient.Endpoint, Codec: responsesCodec}
		client.PrefersResponses = openai.NewResponsesPreference(o.Model, server)
	}
	return newModelCaller(client, openai.NewCodec(o.Model, server, o.getBaseURL())), nil
}

func (o OpenAI) checkServer() error {
	return checkOneOf("server", o.getServer(), []string{openai.ServerOpenAI, openai.ServerAzure, openai.ServerOllama, openai.ServerCompatible})
}

// getAPI returns the API that requests use unless they need the other.
func (o OpenAI) getAPI() llm.API { return cmp.Or(llm.API(strings.ToLower(o.API)), llm.APIChat) }

func (o OpenAI) getBaseURL() string { return cmp.Or(o.URL, "https://api.openai.com/v1") }

func (o OpenAI) getServer() string {
	if o.Server != "" {
		return strings.ToLower(o.Server)
	}
	return openai.DetectServer(o.getBaseURL())
}

func (o OpenAI) getModelSettings() modelSettings {
	settings := modelSettings{
		baseURL: o.getBaseURL(), path: chatPath, idleTimeout: o.IdleTimeout, stream: o.Stream,
		model: o.Model, headers: o.Headers, params: o.Params, apiKey: o.APIKey, apiKeyFile: o.APIKeyFile, apiKeyHeader: "Authorization",
	}
	if o.getAPI() == llm.APIResponses {
		settings.path = responsesPath
	}
	if o.getServer() == openai.ServerAzure {
		settings.apiKeyHeader = "Api-Key"
	}
	return settings
}
