package mcpclient

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// FuzzToolReply reads one body as an MCP result, as an MCP error response and as the response of an HTTP tool.
func FuzzToolReply(f *testing.F) {
	f.Add(uint16(0), `{"content":[{"type":"text","text":"a"},{"type":"image","data":"AA"}]}`)
	f.Add(uint16(1), `{"structuredContent":{"n": 12345678901234567890},"isError":false}`)
	f.Add(uint16(104), `{"error":{"code":-32603,"message":"no session"}}`)
	f.Fuzz(func(t *testing.T, statusOffset uint16, body string) {
		output, failure := decodeToolResult([]byte(body))
		if failure == nil && !json.Valid(output) {
			t.Fatalf("MCP output: actual %q, expected valid JSON", output)
		}

		response := &httpclient.Response{Status: 300 + int(statusOffset%300), Body: []byte(body)}
		failure = classifyErrorResponse(response, true)
		if failure.Verdict == "" || failure.Verdict == job.Reject || failure.Status != response.Status {
			t.Fatalf("actual %+v, expected status %d and a verdict other than reject", failure.Failure, response.Status)
		}

		response.Status = http.StatusOK
		output, err := response.DecodeOutput()
		if err == nil && !json.Valid(output) {
			t.Fatalf("HTTP output: actual %q, expected valid JSON", output)
		}
	})
}
