package httpclient

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// MaxErrorBodyBytes is the most that is read of a response whose status is not 2xx.
const MaxErrorBodyBytes = 64 << 10

// Response is an HTTP response whose body has been read. Body is complete only if the status is 2xx.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// ReadResponse reads and closes the body of httpResponse, which came from host.
// It fails only for a 2xx response whose body is truncated or larger than maxBytes.
func ReadResponse(ctx context.Context, host string, httpResponse *http.Response, maxBytes int) (*Response, *job.Failure) {
	defer httpResponse.Body.Close()
	response := &Response{Status: httpResponse.StatusCode, Header: httpResponse.Header}
	if !response.IsSuccess() {
		// A read error is ignored, because the status alone classifies the failure.
		response.Body, _ = io.ReadAll(io.LimitReader(httpResponse.Body, MaxErrorBodyBytes))
		return response, nil
	}
	if httpResponse.ContentLength > int64(maxBytes) && httpResponse.Request.Method != http.MethodHead {
		return nil, response.newLimitFailure(job.ErrTooLarge)
	}

	var body bytes.Buffer
	if _, err := body.ReadFrom(io.LimitReader(httpResponse.Body, int64(maxBytes)+1)); err != nil {
		failure := ClassifyTransportError(ctx, "the reply from "+host+" was truncated", err)
		failure.Status = response.Status
		return nil, failure
	}
	response.Body = body.Bytes()
	if len(response.Body) > maxBytes {
		return nil, response.newLimitFailure(job.ErrTooLarge)
	}
	return response, nil
}

// IsSuccess reports whether the status is 2xx.
func (r *Response) IsSuccess() bool { return r.Status/100 == 2 }

// DecodeText returns the body as UTF-8. A JSON body is read as UTF-8 whatever charset its header names.
func (r *Response) DecodeText() []byte {
	mediaType, charset := r.parseContentType()
	encoding, err := htmlindex.Get(charset)
	if err != nil || strings.HasSuffix(mediaType, "json") {
		encoding = unicode.UTF8
	}
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.NewDecoder()), r.Body) // Decoders replace invalid bytes.
	return text
}

// binaryOutput is the output for a body that is not text.
type binaryOutput struct {
	ContentType string `json:"content_type"`
	Data        []byte `json:"base64"`
}

// DecodeOutput returns the body as a step's output: its JSON value, or else its text as a JSON string, or else a binaryOutput.
// Its error is a *job.Failure.
func (r *Response) DecodeOutput() (json.RawMessage, error) {
	text := r.DecodeText()
	output, err := job.CompactOutput(text)
	mediaType, _ := r.parseContentType()
	switch {
	case err == nil:
		return output, nil
	case !strings.HasPrefix(err.Error(), "not valid JSON"):
		return nil, r.newLimitFailure(err)
	case errors.Is(err, io.ErrUnexpectedEOF) && strings.HasSuffix(mediaType, "json") && strings.TrimSpace(string(text)) != "":
		return nil, &job.Failure{Verdict: job.Retry, Unhealthy: true, Status: r.Status, Message: "the reply's JSON was truncated"}
	}

	if r.isBinary() {
		output, _ = jsonx.Marshal(binaryOutput{ContentType: mediaType, Data: r.Body}) // A string and bytes always encode.
	} else {
		output = jsonx.String(string(text))
	}
	if len(output) > job.MaxBody {
		return nil, r.newLimitFailure(job.ErrTooLarge)
	}
	return output, nil
}

// parseContentType returns the parts of the Content-Type header, either of which may be empty.
func (r *Response) parseContentType() (mediaType, charset string) {
	mediaType, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return mediaType, parameters["charset"]
}

// isBinary reports whether the body is not valid UTF-8 and its Content-Type does not declare it to be text.
func (r *Response) isBinary() bool {
	mediaType, charset := r.parseContentType()
	return charset == "" && !strings.HasPrefix(mediaType, "text/") && !strings.HasSuffix(mediaType, "json") && !utf8.Valid(r.Body)
}

// newLimitFailure returns the failure for a body that exceeds a size or depth limit. A retry would get the same body.
func (r *Response) newLimitFailure(err error) *job.Failure {
	return &job.Failure{Verdict: job.Fallback, Status: r.Status, Message: "the reply is " + err.Error()}
}
