package handlers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// EmbeddingsKind is the Traits.Kind of Embeddings.
const EmbeddingsKind = "embeddings"

const defaultMaxEmbeddingInputs = 256

// Embeddings calls a model through OpenAI's embeddings API, on any server that speaks it. The step's prompt or a string
// input gives a vector, and a list of strings a list of vectors. Jobs that are ready together share a request.
type Embeddings struct {
	// URL is the base URL, to which /embeddings is appended. Empty means OpenAI's own server.
	URL   string `config:"url"`
	Model string `config:"model,required"`
	// APIKey, APIKeyFile, Headers and Server are as in OpenAI.
	APIKey     string `config:"api_key,reloadable"`
	APIKeyFile string
	Headers    map[string]string `config:"headers,template"`
	// Params is an object of request parameters, such as dimensions.
	Params json.RawMessage `config:"params"`
	Server string          `config:"server"`
	// MaxInputs is the most texts in one request, up to 2,048. Zero means 256.
	MaxInputs int `config:"max_inputs"`
}

// Clone returns a copy that shares no memory with e.
func (e Embeddings) Clone() Handler {
	e.Headers = maps.Clone(e.Headers)
	e.Params = bytes.Clone(e.Params)
	return e
}

// Traits implements Handler.
func (e Embeddings) Traits() Traits {
	traits := e.getModelSettings().getTraits(EmbeddingsKind)
	traits.Streams = false
	traits.Timeout = 2 * time.Minute
	traits.VectorSpace = e.Model
	if dimensions := llm.ParseFields(e.Params)["dimensions"]; !llm.IsNull(dimensions) {
		traits.VectorSpace += fmt.Sprintf(" with %s dimensions", []byte(dimensions))
	}
	return traits
}

// Open implements Handler.
func (e Embeddings) Open(*slog.Logger) (Caller, error) {
	if e.MaxInputs < 0 || e.MaxInputs > llm.MaxEmbeddingInputs {
		return nil, newSettingError(fmt.Errorf("must be between 1 and %d, got %d", llm.MaxEmbeddingInputs, e.MaxInputs), "max_inputs")
	}
	if err := e.toOpenAI().checkServer(); err != nil {
		return nil, err
	}
	client, err := e.getModelSettings().parseClient()
	if err != nil {
		return nil, err
	}

	client.HTTP = httpclient.New()
	return &embeddingsCaller{
		client:       client,
		encodedModel: jsonx.String(e.Model),
		maxInputs:    cmp.Or(e.MaxInputs, defaultMaxEmbeddingInputs),
	}, nil
}

// toOpenAI returns the chat component on the same server.
func (e Embeddings) toOpenAI() OpenAI {
	return OpenAI{URL: e.URL, Model: e.Model, APIKey: e.APIKey, APIKeyFile: e.APIKeyFile, Headers: e.Headers, Params: e.Params, Server: e.Server}
}

func (e Embeddings) getModelSettings() modelSettings {
	settings := e.toOpenAI().getModelSettings()
	settings.path = "/embeddings"
	return settings
}
