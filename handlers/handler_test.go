package handlers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// startEchoModel starts a model that answers with the user's text, and returns its URL.
func startEchoModel(t *testing.T, start func(fake.Responder) *fake.Server) string {
	server := start(func(call fake.Call) fake.Reply { return fake.Reply{Text: call.UserText} })
	t.Cleanup(server.Close)
	return server.URL
}

// Each fixture answers the input {"word": W} with W. A model answers the input W with W.
func TestKinds_MeetHandlerContract(t *testing.T) {
	t.Parallel()
	echo := startServer(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Query().Get("w")) })
	fixtures := map[string]Handler{
		"http":         HTTP{URL: echo.URL + "?w={{.input.word}}"},
		"openai":       OpenAI{URL: startEchoModel(t, fake.OpenAI), Model: "m", APIKey: modelKey},
		"anthropic":    Anthropic{URL: startEchoModel(t, fake.Anthropic), Model: "m", APIKey: modelKey},
		"embeddings":   newEmbeddingsFixture(t),
		"mcp":          newMCPFixture(t),
		"template":     Template{Text: "{{.input.word}}"},
		"local_search": newSearchFixture(t),
		"func":         Func(func(_ context.Context, in struct{ Word string }) (string, error) { return in.Word, nil }),
	}
	for _, kind := range Kinds() {
		if fixtures[kind.Traits().Kind] == nil {
			t.Errorf("%T has no fixture", kind)
		}
	}

	for kind, handler := range fixtures {
		t.Run(kind, func(t *testing.T) {
			traits := handler.Traits()
			assert.Equal(t, "kind", traits.Kind, kind)
			if _, ok := policy.Preset(traits.Preset); !ok || traits.Timeout <= 0 {
				t.Errorf("actual traits %+v, expected a known preset and a positive timeout", traits)
			}

			caller := openCaller(t, handler)
			var calls sync.WaitGroup
			for i := range 16 {
				calls.Go(func() {
					word := fmt.Sprintf(`"<%d> \"é\" {{.steps}}\n"`, i)
					input := `{"word":` + word + `}`
					if traits.Role == job.RoleModel {
						input = word
					}
					req := newRequest(input)
					assert.Equal(t, "output", requireOutput(t, caller, req), word)
					assert.DeepEqual(t, "request after the call", req, newRequest(input))
				})
			}
			calls.Wait()

			failure := requireFailure(t.Context(), t, caller, newRequest(`[1]`))
			assertFailure(t, "unsupported input", failure, "reject")
			assert.Equal(t, "unsupported input has a message", failure.Message != "", true)
		})
	}
}

func TestIsSecretName_DistinguishesCredentials(t *testing.T) {
	for expected, names := range map[bool]string{
		true: "Authorization X-Api-Key apiKey apikey key OPENAI_API_KEY GITHUB_PAT access_token " +
			"Cookie PGPASSWORD DB_PASS sig API_KEY_2 X-Auth",
		false: "MODEL API_HOST AUTH_PORT TOKEN_URL max_tokens keyword author monkey PATH Idempotency-Key sort_key pageToken KEY_FILE",
	} {
		for name := range strings.FieldsSeq(names) {
			assert.Equal(t, name, IsSecretName(name), expected)
		}
	}
}
