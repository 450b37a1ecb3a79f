package fake

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Embeddings starts a provider of OpenAI's embeddings API. Unless its reply is an error or has a Body, it answers each text
// with ComputeVector, in reverse order. Like the real one, it answers 400 to an empty text and to more than 2,048.
func Embeddings(respond Responder) *Server { return startServer(embeddingsProtocol{}, "/v1", respond) }

// ComputeVector returns the vector that Embeddings gives for text. Different texts have different vectors.
func ComputeVector(text string) []float32 {
	const dimensionCount = 16
	digest := sha256.Sum256([]byte(text))
	vector := make([]float32, dimensionCount)
	for i := range vector {
		vector[i] = float32(digest[i])/128 - 1
	}
	return vector
}

type embeddingsProtocol struct{}

func (embeddingsProtocol) parseRequest(call *Call) *Reply {
	const maxInputCount = 2048
	if _, rejection := parseChatRequest(call, "/embeddings"); rejection != nil {
		return rejection
	}
	for _, input := range gjson.Get(call.Body, "input").Array() {
		call.Inputs = append(call.Inputs, input.String())
	}
	if len(call.Inputs) == 0 || len(call.Inputs) > maxInputCount || slices.Contains(call.Inputs, "") {
		return newBadRequest("input must have between 1 and %d texts, none of them empty", maxInputCount)
	}
	return nil
}

func (embeddingsProtocol) encodeReply(call Call, reply Reply) string {
	if reply.isError() {
		return encodeOpenAIError(reply)
	}
	isBase64 := gjson.Get(call.Body, "encoding_format").Str == "base64"
	var items []string
	for i, text := range slices.Backward(call.Inputs) {
		vector := encodeJSON(ComputeVector(text))
		if isBase64 {
			packed, _ := binary.Append(nil, binary.LittleEndian, ComputeVector(text)) // A slice of float32 always encodes.
			vector = encodeJSON(packed)
		}
		items = append(items, fmt.Sprintf(`{"object":"embedding","index":%d,"embedding":%s}`, i, vector))
	}
	const format = `{"object":"list","model":%s,"data":[%s],"usage":{"prompt_tokens":%d,"total_tokens":%[3]d}}`
	return fmt.Sprintf(format, jsonx.String(call.Model), strings.Join(items, ","), reply.getUsage(call).InputTokens)
}
