package dashboard

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestHandler_ServesOnlyEmbeddedFiles(t *testing.T) {
	t.Parallel()
	for path, expected := range map[string]struct {
		status      int
		contentType string
	}{
		"/":                 {status: http.StatusOK, contentType: "text/html"},
		"/assets/main.js":   {status: http.StatusOK, contentType: "javascript"},
		"/assets/style.css": {status: http.StatusOK, contentType: "text/css"},
		"/assets/":          {status: http.StatusNotFound},
		"/assets/absent.js": {status: http.StatusNotFound},
		"/dashboard.go":     {status: http.StatusNotFound},
	} {
		recorder := httptest.NewRecorder()
		Handler().ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))

		assert.Equal(t, "status of "+path, recorder.Code, expected.status)
		assert.Contains(t, "Content-Type of "+path, recorder.Header().Get("Content-Type"), expected.contentType)
		policy := recorder.Header().Get("Content-Security-Policy")
		if !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("policy of %s: actual %q, expected default-src 'none' and nothing unsafe", path, policy)
		}
	}
}
