package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// createEmbeddings serves OpenAI's embeddings API. The job's vectors are always in base64, which takes a third of the space.
func (g *Gateway) createEmbeddings(r *http.Request) (endpoint.Response, error) {
	request, fields, err := readModelRequest(r, `{"model": "embed", "input": "Hello"}`)
	if err != nil {
		return endpoint.Response{}, err
	}
	inputs, isList, err := llm.ParseEmbeddingInputs(gjson.ParseBytes(fields["input"]))
	format := cmp.Or(fields.GetString("encoding_format"), "float")
	switch {
	case err != nil:
		return endpoint.Response{}, endpoint.Invalidf("input %v", err)
	case format != "float" && format != "base64":
		return endpoint.Response{}, endpoint.Invalidf("encoding_format must be float or base64, got %.40q", format)
	case request.isStreamed:
		return endpoint.Response{}, endpoint.Invalidf("embeddings cannot be streamed")
	}

	fields["encoding_format"] = jsonx.String("base64")
	request.setInput(fields)
	request.encodeAnswer = embeddingsFormat{inputCount: len(inputs), isList: isList, isBase64: format == "base64"}.encodeAnswer
	return g.serveRequest(r, request)
}

// embeddingsFormat is the form in which a client expects its vectors.
type embeddingsFormat struct {
	inputCount int
	// isList means that the job's input and output are lists.
	isList, isBase64 bool
}

func (f embeddingsFormat) encodeAnswer(done job.Job) (json.RawMessage, *endpoint.Problem) {
	vectors := []gjson.Result{gjson.ParseBytes(done.Output)}
	if f.isList {
		vectors = vectors[0].Array()
	}

	items := make([]llm.Fields, len(vectors))
	for i, vector := range vectors {
		encoded, err := llm.Vector(vector.Raw).Encode(f.isBase64)
		if err != nil {
			items = nil
			break
		}
		items[i] = llm.Fields{"object": jsonx.String("embedding"), "index": llm.EncodeInteger(i), "embedding": encoded}
	}
	if len(items) != f.inputCount {
		return nil, endpoint.Invalidf("the output of pipeline %q is not one vector for each input: use a pipeline of embeddings components", done.Pipeline)
	}

	tokenCount := llm.EncodeInteger(done.Usage.InputTokens)
	return llm.Fields{
		"object": jsonx.String("list"),
		"model":  jsonx.String(done.Pipeline),
		"data":   llm.EncodeObjects(items),
		"usage":  llm.Fields{"prompt_tokens": tokenCount, "total_tokens": tokenCount}.Encode(),
	}.Encode(), nil
}
