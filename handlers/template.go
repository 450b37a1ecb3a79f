package handlers

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

// Template answers with text that is rendered from the job. It calls no service, so it suits the end of a chain.
type Template struct {
	// Text is a template over .input and .steps. The output is its result, as a JSON string.
	Text string `config:"text,template,required"`
}

// Traits implements Handler.
func (t Template) Traits() Traits {
	traits := Traits{Kind: "template", Role: job.RoleTemplate, Preset: "tool_web", Timeout: 30 * time.Second}
	if text, err := tmpl.Parse(t.Text); err == nil {
		traits.Steps = text.Steps()
	}
	return traits
}

// Open implements Handler.
func (t Template) Open(*slog.Logger) (Caller, error) {
	text, err := tmpl.Parse(t.Text)
	if err != nil {
		return nil, newSettingError(err, "text")
	}
	return templateCaller{text: text}, nil
}

type templateCaller struct{ text *tmpl.Text }

func (c templateCaller) Call(_ context.Context, req *Request) (Reply, error) {
	text, isLiteral := c.text.Literal()
	if !isLiteral {
		var err error
		text, err = c.text.Render(tmpl.NewScope(req.Input, req.Steps))
		if err != nil {
			return Reply{}, httpclient.NewRenderFailure("text", err)
		}
	}

	output := jsonx.String(text)
	if len(output) > job.MaxBody {
		return Reply{}, httpclient.NewRenderFailure("text", fmt.Errorf("as JSON it is %w", job.ErrTooLarge))
	}
	return Reply{Output: output}, nil
}

func (templateCaller) Close() error { return nil }
