package llm

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

// maxEmbeddingsReplyBytes fits 2,048 vectors of 3,072 dimensions in base64, or a fifth as many as numbers.
const maxEmbeddingsReplyBytes = 3 * job.MaxBody

// Vector is one embedding as JSON: a list of numbers, or a string with little-endian float32 values in base64.
type Vector json.RawMessage

// Embed requests one vector for each of inputs, and returns them in the same order. parameters holds the other members
// of the request. Its error is a *job.Failure.
func (c *Client) Embed(ctx context.Context, call httpclient.Call, parameters Fields, inputs []json.RawMessage) ([]Vector, job.Usage, error) {
	body := maps.Clone(parameters)
	body["input"] = EncodeList(inputs...)
	call.With = body.Encode()

	x := exchange{client: c, route: c.Route}
	vectors, usage, err := x.requestVectors(ctx, call, len(inputs))
	if x.isKeyRejected && c.Credential.refreshKey(x.apiKey) {
		return x.requestVectors(ctx, call, len(inputs))
	}
	return vectors, usage, err
}

func (x *exchange) requestVectors(ctx context.Context, call httpclient.Call, inputCount int) (vectors []Vector, usage job.Usage, err error) {
	x.request, err = x.route.Endpoint.BuildRequest(call)
	if err != nil {
		return nil, usage, err
	}
	x.apiKey = x.client.Credential.addHeader(x.request.Header)
	httpResponse, err := x.client.HTTP.StartRequest(ctx, x.request) //nolint:bodyclose // ReadResponse closes it.
	if err != nil {
		return nil, usage, err
	}
	response, failure := httpclient.ReadResponse(ctx, x.request.URL.Host, httpResponse, maxEmbeddingsReplyBytes)
	if failure != nil {
		return nil, usage, failure
	}

	body, usage, failure := x.checkResponse(response)
	if failure != nil {
		return nil, usage, failure
	}
	vectors, err = decodeVectors(body, inputCount)
	if err != nil {
		return nil, usage, x.completeFailure(NewBadReplyFailure(err.Error()), response, usage)
	}
	return vectors, usage, nil
}

// decodeVectors returns the vectors of a reply in the order of their indexes.
func decodeVectors(body string, inputCount int) ([]Vector, error) {
	items := gjson.Get(body, "data").Array()
	if len(items) != inputCount {
		return nil, fmt.Errorf("the reply has %d vectors for %d inputs", len(items), inputCount)
	}

	vectors := make([]Vector, inputCount)
	for position, item := range items {
		members := item.Map()
		index := position // Gemini omits the index
		if members["index"].Exists() {
			index = int(members["index"].Int())
		}
		if index < 0 || index >= inputCount || vectors[index] != nil {
			return nil, fmt.Errorf("the reply has a vector with the index %d, which is repeated or not below %d", index, inputCount)
		}
		vectors[index] = Vector(members["embedding"].Raw)
		if len(vectors[index]) <= len("[]") {
			return nil, fmt.Errorf("vector %d of the reply is empty", index)
		}
	}
	return vectors, nil
}

var errMalformedVector = errors.New("a vector is neither a list of finite numbers nor their base64 encoding")

// parseValues returns the numbers of v.
func (v Vector) parseValues() (values []float32, err error) {
	if !IsString(json.RawMessage(v)) {
		if jsonx.Unmarshal(v, &values) != nil || len(values) == 0 {
			return nil, errMalformedVector
		}
		return values, nil
	}

	packed, err := base64.StdEncoding.DecodeString(gjson.ParseBytes(v).Str)
	if err != nil || len(packed) == 0 || len(packed)%4 != 0 {
		return nil, errMalformedVector
	}
	values = make([]float32, len(packed)/4)
	for i := range values {
		values[i] = math.Float32frombits(binary.LittleEndian.Uint32(packed[4*i:]))
		if math.IsNaN(float64(values[i])) || math.IsInf(float64(values[i]), 0) {
			return nil, errMalformedVector
		}
	}
	return values, nil
}

// Encode returns v as a base64 string if asBase64 is set, and otherwise as a list of numbers.
func (v Vector) Encode(asBase64 bool) (json.RawMessage, error) {
	values, err := v.parseValues()
	switch {
	case err != nil:
		return nil, err
	case IsString(json.RawMessage(v)) == asBase64:
		return json.RawMessage(v), nil
	case asBase64:
		packed, _ := binary.Append(nil, binary.LittleEndian, values) // A slice of float32 always encodes.
		return jsonx.String(base64.StdEncoding.EncodeToString(packed)), nil
	}

	const typicalNumberBytes = 13
	encoded := append(make([]byte, 0, typicalNumberBytes*len(values)+1), '[')
	for _, value := range values {
		encoded = strconv.AppendFloat(encoded, float64(value), 'g', -1, 32)
		encoded = append(encoded, ',')
	}
	encoded[len(encoded)-1] = ']'
	return encoded, nil
}

// ParseEmbeddingInputs returns the texts or token lists in value, which is one of them or a list of them.
// Its error messages are phrased to follow "the input".
func ParseEmbeddingInputs(value gjson.Result) (inputs []json.RawMessage, isList bool, err error) {
	items := []gjson.Result{value}
	isList = value.IsArray() && value.Get("0").Type != gjson.Number
	if isList {
		items = value.Array()
	}
	if len(items) == 0 || len(items) > MaxEmbeddingInputs {
		return nil, false, fmt.Errorf("must have between 1 and %d texts, got %d", MaxEmbeddingInputs, len(items))
	}

	for i, item := range items {
		isTokenList := item.IsArray() && item.Get("0").Type == gjson.Number
		switch {
		case item.Type != gjson.String && !isTokenList:
			return nil, false, errors.New("must be a string, a list of strings, or lists of tokens")
		case item.Type == gjson.String && item.Str == "":
			return nil, false, fmt.Errorf("has an empty string at index %d", i)
		}
		inputs = append(inputs, json.RawMessage(item.Raw))
	}
	return inputs, isList, nil
}

// MaxEmbeddingInputs is the most inputs that OpenAI accepts in one request.
const MaxEmbeddingInputs = 2048
