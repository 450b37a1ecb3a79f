package handlers

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/redact"
	"github.com/holdfast/holdfast/internal/textfile"
	"github.com/holdfast/holdfast/job"
)

// ProbePrompt is the only message of a synthetic probe request.
const ProbePrompt = llm.ProbePrompt

const defaultIdleTimeout = time.Minute

// modelSettings holds the settings that the model kinds share.
type modelSettings struct {
	// path is appended to baseURL, unless baseURL already ends with it.
	baseURL, path string
	model         string
	headers       map[string]string
	params        json.RawMessage
	// apiKey is sent in apiKeyHeader, as a bearer token if that is Authorization.
	apiKey, apiKeyFile, apiKeyHeader string
	idleTimeout                      time.Duration
	stream                           *bool
}

func (s modelSettings) getTraits(kind string) Traits {
	traits := Traits{Kind: kind, Role: job.RoleModel, Model: s.model, Preset: "llm", Timeout: 10 * time.Minute, HeedsContext: true, Streams: true}
	client, err := s.parseClient()
	if err != nil {
		traits.Secrets = redact.SortLongestFirst([]string{strings.TrimSpace(s.apiKey)})
		return traits
	}

	traits.Secrets = client.Endpoint.Secrets
	traits.Steps = client.Endpoint.Steps
	traits.AcceptsProbe = !client.Endpoint.HasTemplatedHeader()
	return traits
}

// parseClient validates the settings, and returns a client that newModelCaller has yet to complete.
func (s modelSettings) parseClient() (*llm.Client, error) {
	if strings.Contains(s.baseURL, "{{") {
		return nil, newSettingError(errors.New("a model's URL cannot be a template"), "url")
	}
	endpoint, err := HTTP{URL: s.buildURL(), Headers: s.headers}.parseEndpoint()
	if err != nil {
		return nil, err
	}

	client := &llm.Client{Endpoint: endpoint, FixedHeader: http.Header{}}
	if s.idleTimeout < 0 {
		return nil, newSettingError(fmt.Errorf("cannot be negative, got %s", s.idleTimeout), "idle_timeout")
	}
	if s.stream == nil || *s.stream {
		client.IdleTimeout = cmp.Or(s.idleTimeout, defaultIdleTimeout)
	}
	if err := s.setAPIKey(client); err != nil {
		return nil, newSettingError(err, "api_key")
	}
	if strings.TrimSpace(s.model) == "" {
		return nil, newSettingError(errors.New("must be the name of one of the provider's models"), "model")
	}
	client.Defaults, err = s.parseDefaults()
	if err != nil {
		return nil, err
	}
	return client, nil
}

func (s modelSettings) buildURL() string {
	base, query, hasQuery := strings.Cut(s.baseURL, "?")
	target := strings.TrimSuffix(strings.TrimRight(base, "/"), s.path) + s.path
	if hasQuery {
		target += "?" + query
	}
	return target
}

// setAPIKey makes client send and redact s.apiKey, or else the content of s.apiKeyFile.
func (s modelSettings) setAPIKey(client *llm.Client) (err error) {
	apiKey := s.apiKey
	if apiKey == "" && s.apiKeyFile != "" {
		apiKey, err = textfile.Read(s.apiKeyFile)
	}
	apiKey = strings.TrimSpace(apiKey)
	switch {
	case err != nil:
		return err
	case !llm.IsValidKey(apiKey):
		return errors.New("must contain only the key, but has a space, a line break or a non-ASCII character")
	case apiKey != "" && client.Endpoint.HasHeader(s.apiKeyHeader):
		return fmt.Errorf("headers also sets %s: give the key only once", s.apiKeyHeader)
	}

	client.Credential = llm.NewCredential(apiKey, s.apiKeyFile, s.apiKeyHeader)
	client.Endpoint.AddSecrets(apiKey)
	return nil
}

func (s modelSettings) parseDefaults() (llm.Fields, error) {
	var params llm.Fields
	if len(s.params) > 0 && jsonx.Unmarshal(s.params, &params) != nil {
		return nil, newSettingError(errors.New("must be a map of request parameters, such as {temperature: 0}"), "params")
	}
	for _, name := range []string{"model", "messages"} {
		if params[name] != nil {
			return nil, newSettingError(fmt.Errorf("%s cannot be set in params: remove it", name), "params", name)
		}
	}

	defaults, err := llm.NewDefaults(params)
	if err != nil {
		return nil, newSettingError(err, "params")
	}
	return defaults, nil
}

// clientOwner is the part that the callers with an llm.Client share. It implements SecretRotator.
type clientOwner struct{ client *llm.Client }

func (o clientOwner) OnNewSecret(addSecret func(secret string)) {
	o.client.Credential.OnRotation = addSecret
}

func (o clientOwner) Close() error {
	o.client.HTTP.Close()
	return nil
}

// modelCaller adapts an llm.Client to Caller, Estimator and TokenBounder.
type modelCaller struct{ clientOwner }

// newModelCaller gives client its codec and its connection pool.
func newModelCaller(client *llm.Client, codec llm.Codec) modelCaller {
	client.Codec = codec
	client.HTTP = httpclient.New()
	return modelCaller{client: client}
}

func (c modelCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	reply, err := c.client.Call(ctx, req.toModelRequest())
	return Reply(reply), err
}

func (c modelCaller) Estimate(req *Request) (input, maxOutput int64) {
	return c.client.EstimateTokens(req.toModelRequest())
}

func (c modelCaller) GetTokenBound(req *Request) TokenBound {
	return TokenBound(c.client.GetTokenBound(req.toModelRequest()))
}

func (r *Request) toModelRequest() llm.Request {
	return llm.Request{
		Call:            r.toCall(),
		Prompt:          r.Prompt,
		Schema:          r.Schema,
		InvalidOutput:   r.InvalidOutput,
		PassThrough:     r.PassThrough,
		IsLastStep:      r.IsLastStep,
		IsWholeRequest:  r.IsWholeRequest,
		MaxOutputTokens: r.MaxOutputTokens,
		Probe:           r.Probe,
		SentText:        r.SentText,
		OnText:          r.OnText,
		OnPrelude:       r.OnPrelude,
	}
}
