package gateway

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// modelRequest is a request to one of the model APIs: the job to run, and the format of its answer.
type modelRequest struct {
	job        job.Request
	isStreamed bool
	// choiceCount is the number of answers that the client asks for. Zero means one.
	choiceCount int
	// encodeAnswer returns the body of the unstreamed response for a job that is done.
	encodeAnswer func(done job.Job) (json.RawMessage, *endpoint.Problem)
	// newStreamEncoder returns the encoder of the streamed response.
	newStreamEncoder func(start llm.Result) llm.StreamEncoder
}

// readModelRequest parses the body of r, and returns its members other than model and stream.
// example is a valid body. The caller must complete request, and call its setInput.
func readModelRequest(r *http.Request, example string) (request *modelRequest, fields llm.Fields, err error) {
	if err := endpoint.ReadObject(r, &fields, example); err != nil {
		return nil, nil, err
	}
	pipeline := llm.DecodeString(fields.Remove("model"))
	stream := gjson.ParseBytes(fields.Remove("stream"))
	switch {
	case pipeline == "":
		return nil, nil, endpoint.Invalidf("model must name a pipeline: GET /v1/models lists them")
	case stream.Type != gjson.Null && !stream.IsBool():
		return nil, nil, endpoint.Invalidf("stream must be true or false")
	}

	request = &modelRequest{isStreamed: stream.Bool()}
	request.job = job.Request{
		Pipeline:    pipeline,
		ID:          r.Header.Get("Idempotency-Key"),
		TraceParent: r.Header.Get("traceparent"),
		Stream:      request.isStreamed,
		Synchronous: true,
	}
	return request, fields, nil
}

// setInput makes fields the input of the job. Its members are sorted, so equal requests produce equal inputs.
func (m *modelRequest) setInput(fields llm.Fields) {
	m.job.Input = fields.Encode()
	m.job.User = truncateUser(fields.GetString("user"))
}

// truncateUser truncates user to job.MaxID bytes of UTF-8, because providers accept longer values than a job does.
func truncateUser(user string) string {
	return strings.ToValidUTF8(user[:min(len(user), job.MaxID)], "")
}

// setResultEncoder sets m.encodeAnswer for an API in which every output is a valid answer.
func (m *modelRequest) setResultEncoder(encodeResult func(llm.Result) json.RawMessage) {
	m.encodeAnswer = func(done job.Job) (json.RawMessage, *endpoint.Problem) {
		return encodeResult(llm.NewResult(done, m.choiceCount)), nil
	}
}
