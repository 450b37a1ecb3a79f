package batchfile

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/llm/openai"
)

// batchAPILine is a line of the OpenAI Batch API's output. Exactly one of Response and Error is null.
type batchAPILine struct {
	ID       string            `json:"id"`
	CustomID string            `json:"custom_id"`
	Response *batchAPIResponse `json:"response"`
	Error    *batchAPIError    `json:"error"`
}

type batchAPIResponse struct {
	StatusCode int             `json:"status_code"`
	RequestID  string          `json:"request_id"`
	Body       json.RawMessage `json:"body"`
}

type batchAPIError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// newBatchAPIWriter is the outputFormat of the OpenAI Batch API.
func newBatchAPIWriter(w io.Writer) (rowWriter, error) {
	return func(result rowResult) error {
		line := batchAPILine{ID: "batch_req_" + result.job.ID, CustomID: result.row.ID}
		code, message := describeFailure(result.job)
		if code != "" {
			line.Error = &batchAPIError{Code: code, Message: message}
			return writeJSONLine(w, line)
		}

		choiceCount := int(gjson.GetBytes(result.row.Input, "n").Int())
		body := openai.EncodeCompletion(llm.NewResult(result.job, choiceCount))
		line.Response = &batchAPIResponse{StatusCode: http.StatusOK, RequestID: result.job.ID, Body: body}
		return writeJSONLine(w, line)
	}, nil
}
