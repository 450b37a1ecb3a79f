package llm

import (
	"net/url"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/job"
)

// ReadReply exposes readReply to the tests that need a codec, which package llm cannot import.
func ReadReply(client *Client, chat *Chat, response *httpclient.Response) (Reply, *job.Failure) {
	call := exchange{client: client, chat: chat, route: client.Route, request: httpclient.Request{URL: &url.URL{}}, apiKey: client.Credential.getKey()}
	return call.readReply(response)
}
