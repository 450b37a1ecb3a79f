package handlers

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

func TestWebhook_SignsAndClassifiesDeliveries(t *testing.T) {
	t.Parallel()
	secret := "whsec_" + strings.Repeat("A", 32)
	verifier, err := standardwebhooks.NewWebhook(secret)
	assert.NoError(t, err)
	withContentLength := func(size int) fake.Reply {
		return fake.Reply{Header: http.Header{"Content-Length": {strconv.Itoa(size)}}, Body: "ok"}
	}
	for expected, replies := range map[job.Verdict][]fake.Reply{
		accepted:      {{}, {Status: 204}, withContentLength(100), withContentLength(job.MaxBody + 1)},
		job.Retry:     {{Status: 301}, {Status: 400}, {Status: 404}, {Status: 500}, {Drop: true}},
		job.Throttled: {{Status: 429}},
		job.Reject:    {{Status: 410}},
	} {
		for _, reply := range replies {
			server := startScriptedServer(t, reply)
			_, failure := callAndClassify(t, openCaller(t, Webhook{URL: server.URL, Secret: secret}), newRequest(`{"id":"1"}`))
			assert.Equal(t, fmt.Sprintf("verdict for %+v", reply), failure.Verdict, expected)
			delivery := server.Calls()[0]
			assert.NoError(t, verifier.Verify([]byte(delivery.Body), delivery.Header))
		}
	}
}

func TestWebhook_RejectsInvalidSecret(t *testing.T) {
	for _, secret := range []string{"", "whsec_", "whsec_not base64"} {
		settingError := requireSettingError(t, Webhook{URL: "http://127.0.0.1:1", Secret: secret})
		assert.Equal(t, "setting for "+secret, settingError.Path[0], "secret")
	}
}
