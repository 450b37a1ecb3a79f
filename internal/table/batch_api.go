package table

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// isBatchAPIRequest reports whether value has the members of a request in an OpenAI Batch API file.
func isBatchAPIRequest(value []byte) bool {
	return gjson.GetBytes(value, "custom_id").Exists() && gjson.GetBytes(value, "body").IsObject()
}

// unwrapBatchAPIRequests returns a function like readRow that replaces each request with its body, and sets Row.CustomID.
func unwrapBatchAPIRequests(readRow func() (Row, error)) func() (Row, error) {
	return func() (Row, error) {
		row, err := readRow()
		if err == nil && row.Err == nil {
			row.CustomID, row.Value, row.Err = parseBatchAPIRequest(row.Value)
		}
		return row, err
	}
}

func parseBatchAPIRequest(value []byte) (customID string, body json.RawMessage, err error) {
	var request struct {
		CustomID string          `json:"custom_id"`
		Method   string          `json:"method"`
		URL      string          `json:"url"`
		Body     json.RawMessage `json:"body"`
	}
	err = jsonx.Unmarshal(value, &request)
	switch {
	case err != nil || request.CustomID == "" || !bytes.HasPrefix(request.Body, []byte("{")):
		return request.CustomID, nil, errors.New("a Batch API request needs a custom_id that is a string and a body that is an object")
	case request.URL != "/v1/chat/completions" && request.URL != "/chat/completions":
		return request.CustomID, nil, fmt.Errorf("the url is %q, and only /v1/chat/completions can be run", request.URL)
	case request.Method != "" && !strings.EqualFold(request.Method, "POST"):
		return request.CustomID, nil, fmt.Errorf("the method is %q, and must be POST", request.Method)
	}
	return request.CustomID, request.Body, nil
}
