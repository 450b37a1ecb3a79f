package handlers

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// Webhook posts the job's input, signed by the Standard Webhooks scheme. It delivers the results of a pipeline that has a webhook.
type Webhook struct {
	URL string `config:"url,required"`
	// Secret is "whsec_" and a key in base64.
	Secret  string            `config:"secret,required"`
	Headers map[string]string `config:"headers"`
}

// Clone returns a copy that shares no memory with w.
func (w Webhook) Clone() Handler {
	w.Headers = maps.Clone(w.Headers)
	return w
}

// Traits implements Handler.
func (w Webhook) Traits() Traits {
	traits := HTTP{URL: w.URL, Headers: w.Headers}.Traits()
	traits.Kind = "webhook"
	traits.Preset = "patient"
	traits.Secrets = append(traits.Secrets, strings.TrimPrefix(w.Secret, "whsec_"))
	return traits
}

// Open implements Handler.
func (w Webhook) Open(*slog.Logger) (Caller, error) {
	if strings.Contains(w.URL, "{{") {
		return nil, newSettingError(errors.New("a webhook's URL cannot be a template"), "url")
	}
	signer, err := standardwebhooks.NewWebhook(w.Secret)
	if err != nil {
		const message = `must be "whsec_" and a key in base64, such as the output of: openssl rand -base64 32`
		return nil, newSettingError(errors.New(message), "secret")
	}
	endpoint, err := HTTP{URL: w.URL, Headers: w.Headers}.parseEndpoint()
	if err != nil {
		return nil, err
	}
	return webhookCaller{httpCaller: &httpCaller{client: httpclient.New(), endpoint: endpoint}, signer: signer}, nil
}

type webhookCaller struct {
	*httpCaller
	signer *standardwebhooks.Webhook
}

func (c webhookCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	request, err := c.endpoint.BuildRequest(req.toCall())
	if err != nil {
		return Reply{}, err
	}
	now := time.Now()
	signature, err := c.signer.Sign(req.JobID, now, request.Body)
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set("Webhook-Id", req.JobID)
	request.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	request.Header.Set("Webhook-Signature", signature)

	response, err := c.client.Send(ctx, request)
	if readFailure, ok := errors.AsType[*job.Failure](err); ok && readFailure.Status/100 == 2 {
		return Reply{}, nil // A 2xx status confirms the delivery, even if the body cannot be read.
	}
	if err != nil || response.IsSuccess() {
		return Reply{}, err
	}

	// Standard Webhooks retries every status except 410, with which a receiver asks for no more deliveries.
	failure := c.endpoint.ClassifyResponse(request, response)
	if response.Status == http.StatusGone {
		failure.Verdict = job.Reject
	} else if failure.Verdict != job.Throttled {
		failure.Verdict = job.Retry
	}
	return Reply{}, failure
}
