package jsapi

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// This file wraps the calls into package jetstream, so that requestTimeout applies to all of them. Each makes one attempt.

// withRequestTimeout hides the deadline of ctx, because package jetstream applies requestTimeout only to a context without
// one. It would otherwise wait for a lost reply until the caller's deadline. That deadline still cancels the call.
func withRequestTimeout(ctx context.Context) context.Context {
	return hiddenDeadlineContext{Context: ctx}
}

type hiddenDeadlineContext struct{ context.Context }

func (hiddenDeadlineContext) Deadline() (time.Time, bool) { return time.Time{}, false }

// GetAccountInfo returns the account's usage and limits.
func (c *Client) GetAccountInfo(ctx context.Context) (*jetstream.AccountInfo, error) {
	return c.jetStream.AccountInfo(withRequestTimeout(ctx))
}

// GetStreamInfo returns the configuration and the state of a stream, or jetstream.ErrStreamNotFound.
func (c *Client) GetStreamInfo(ctx context.Context, stream string) (*jetstream.StreamInfo, error) {
	handle, err := c.jetStream.Stream(withRequestTimeout(ctx), stream)
	if err != nil {
		return nil, err
	}
	return handle.CachedInfo(), nil
}

// CreateStream creates a stream.
func (c *Client) CreateStream(ctx context.Context, config jetstream.StreamConfig) error {
	_, err := c.jetStream.CreateStream(withRequestTimeout(ctx), config)
	return err
}

// UpdateStream replaces the configuration of a stream.
func (c *Client) UpdateStream(ctx context.Context, config jetstream.StreamConfig) error {
	_, err := c.jetStream.UpdateStream(withRequestTimeout(ctx), config)
	return err
}

// DeleteStream deletes a stream and its messages.
func (c *Client) DeleteStream(ctx context.Context, stream string) error {
	return c.jetStream.DeleteStream(withRequestTimeout(ctx), stream)
}

// GetConsumerInfo returns the state of a consumer, or jetstream.ErrConsumerNotFound.
func (c *Client) GetConsumerInfo(ctx context.Context, stream, consumer string) (*jetstream.ConsumerInfo, error) {
	handle, err := c.jetStream.Consumer(withRequestTimeout(ctx), stream, consumer)
	if err != nil {
		return nil, err
	}
	return handle.CachedInfo(), nil
}

// ListConsumers returns the state of every consumer of stream.
func (c *Client) ListConsumers(ctx context.Context, stream string) (consumers []*jetstream.ConsumerInfo, err error) {
	handle, err := c.jetStream.Stream(withRequestTimeout(ctx), stream)
	if err != nil {
		return nil, err
	}

	lister := handle.ListConsumers(withRequestTimeout(ctx))
	for info := range lister.Info() {
		consumers = append(consumers, info)
	}
	return consumers, lister.Err()
}

// CreateOrUpdateConsumer applies config to a consumer of stream, and returns the consumer's state.
func (c *Client) CreateOrUpdateConsumer(
	ctx context.Context, stream string, config jetstream.ConsumerConfig,
) (*jetstream.ConsumerInfo, error) {
	handle, err := c.jetStream.CreateOrUpdateConsumer(withRequestTimeout(ctx), stream, config)
	if err != nil {
		return nil, err
	}
	return handle.CachedInfo(), nil
}

// DeleteConsumer deletes a consumer, or returns jetstream.ErrConsumerNotFound.
func (c *Client) DeleteConsumer(ctx context.Context, stream, consumer string) error {
	return c.jetStream.DeleteConsumer(withRequestTimeout(ctx), stream, consumer)
}

// CreateKeyValue creates a key-value bucket.
func (c *Client) CreateKeyValue(ctx context.Context, bucket string, replicas int) error {
	_, err := c.jetStream.CreateKeyValue(withRequestTimeout(ctx), jetstream.KeyValueConfig{Bucket: bucket, Replicas: replicas})
	return err
}

// OpenKeyValue returns the handle of a key-value bucket. Write to it with UpdateKey.
func (c *Client) OpenKeyValue(ctx context.Context, bucket string) (jetstream.KeyValue, error) {
	return c.jetStream.KeyValue(withRequestTimeout(ctx), bucket)
}

// UpdateKey stores value under key if the key is at expectedRevision, and returns the new revision.
func UpdateKey(ctx context.Context, bucket jetstream.KeyValue, key string, value []byte, expectedRevision uint64) (uint64, error) {
	return bucket.Update(withRequestTimeout(ctx), key, value, expectedRevision)
}

// CreateObjectStore creates an Object Store bucket.
func (c *Client) CreateObjectStore(ctx context.Context, bucket string, replicas int) error {
	config := jetstream.ObjectStoreConfig{Bucket: bucket, Replicas: replicas}
	_, err := c.jetStream.CreateObjectStore(withRequestTimeout(ctx), config)
	return err
}

// OpenObjectStore returns the handle of an Object Store bucket. The caller sets the timeout of each transfer.
func (c *Client) OpenObjectStore(ctx context.Context, bucket string) (jetstream.ObjectStore, error) {
	return c.jetStream.ObjectStore(withRequestTimeout(ctx), bucket)
}
