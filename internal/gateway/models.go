package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/holdfast/holdfast/internal/endpoint"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// listModels lists each pipeline as a model.
func (g *Gateway) listModels(r *http.Request) (endpoint.Response, error) {
	names, err := g.client.PipelineNames(r.Context())
	models := make([]json.RawMessage, len(names))
	for i, name := range names {
		models[i] = encodeModel(r, name)
	}

	list := llm.Fields{"data": llm.EncodeList(models...)}
	if !isAnthropicRequest(r) {
		list["object"] = jsonx.String("list")
		return endpoint.RespondOK(list.Encode(), err)
	}
	list["has_more"] = json.RawMessage("false")
	if len(names) > 0 {
		list["first_id"] = jsonx.String(names[0])
		list["last_id"] = jsonx.String(names[len(names)-1])
	}
	return endpoint.RespondOK(list.Encode(), err)
}

func (g *Gateway) getModel(r *http.Request) (endpoint.Response, error) {
	name := r.PathValue("id")
	_, err := g.client.Plan(r.Context(), name)
	return endpoint.RespondOK(encodeModel(r, name), err)
}

// encodeModel returns the pipeline name as a model, in the format of the API that r uses. A pipeline has no creation time.
func encodeModel(r *http.Request, name string) json.RawMessage {
	if isAnthropicRequest(r) {
		return fmt.Appendf(nil, `{"id":%[1]s,"type":"model","display_name":%[1]s,"created_at":"1970-01-01T00:00:00Z"}`, jsonx.String(name))
	}
	return fmt.Appendf(nil, `{"id":%s,"object":"model","created":0,"owned_by":"holdfast"}`, jsonx.String(name))
}
