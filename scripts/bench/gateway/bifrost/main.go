// Bifrost serves POST /v1/chat/completions through Bifrost's core, as the peer of the gateway benchmark.
// It is a module of its own, so that no other build needs its dependencies.
//
//	bifrost LISTEN_ADDRESS PROVIDER_URL
package main

import (
	"context"
	"log"
	"os"

	"github.com/bytedance/sonic"
	bifrost "github.com/maximhq/bifrost/core"
	"github.com/maximhq/bifrost/core/providers/openai"
	"github.com/maximhq/bifrost/core/schemas"
	"github.com/valyala/fasthttp"
)

// account has one OpenAI provider.
type account struct{ providerURL string }

func (account) GetConfiguredProviders() ([]schemas.ModelProvider, error) {
	return []schemas.ModelProvider{schemas.OpenAI}, nil
}

func (account) GetKeysForProvider(context.Context, schemas.ModelProvider) ([]schemas.Key, error) {
	return []schemas.Key{{ID: "key", Value: *schemas.NewSecretVar("unused"), Models: schemas.WhiteList{"*"}, Weight: 1}}, nil
}

func (a account) GetConfigForProvider(schemas.ModelProvider) (*schemas.ProviderConfig, error) {
	network := schemas.DefaultNetworkConfig
	network.BaseURL = a.providerURL
	return &schemas.ProviderConfig{NetworkConfig: network, ConcurrencyAndBufferSize: schemas.DefaultConcurrencyAndBufferSize}, nil
}

func main() {
	config := schemas.BifrostConfig{Account: account{providerURL: os.Args[2]}, Logger: bifrost.NewDefaultLogger(schemas.LogLevelError)}
	core, err := bifrost.Init(context.Background(), config)
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(fasthttp.ListenAndServe(os.Args[1], func(exchange *fasthttp.RequestCtx) {
		if exchange.IsPost() { // A GET is a readiness check.
			serveChat(core, exchange)
		}
	}))
}

func serveChat(core *bifrost.Bifrost, exchange *fasthttp.RequestCtx) {
	var request openai.OpenAIChatRequest
	if err := sonic.Unmarshal(exchange.PostBody(), &request); err != nil {
		exchange.Error(err.Error(), fasthttp.StatusBadRequest)
		return
	}
	ctx := schemas.NewBifrostContext(context.Background(), schemas.NoDeadline)
	chat := request.ToBifrostChatRequest(ctx)
	chat.Provider = schemas.OpenAI
	response, failure := core.ChatCompletionRequest(ctx, chat)
	if failure != nil {
		exchange.Error(failure.Error.Message, fasthttp.StatusBadGateway)
		return
	}

	body, err := sonic.Marshal(response)
	if err != nil {
		exchange.Error(err.Error(), fasthttp.StatusInternalServerError)
		return
	}
	exchange.Success("application/json", body)
}
