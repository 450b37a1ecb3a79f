package state

import (
	"context"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// Topic broadcasts values to the running workers and clients. Its messages are not stored.
type Topic[T any] struct {
	client  *jsapi.Client
	subject string
}

// NewTopic returns the topic on subject.
func NewTopic[T any](client *jsapi.Client, subject string) Topic[T] {
	return Topic[T]{client: client, subject: subject}
}

// Send publishes value to every listener. Delivery is best effort, so it ignores errors.
func (t Topic[T]) Send(value T) {
	if data, err := jsonx.Marshal(value); err == nil {
		_ = t.client.Conn().Publish(t.subject, data)
	}
}

// Listen calls handle with each value, one at a time, until ctx ends. It skips messages that it cannot decode.
func (t Topic[T]) Listen(ctx context.Context, handle func(T)) error {
	return t.client.Subscribe(ctx, t.subject, func(message *nats.Msg) {
		var value T
		if err := jsonx.Unmarshal(message.Data, &value); err == nil {
			handle(value)
		}
	})
}
