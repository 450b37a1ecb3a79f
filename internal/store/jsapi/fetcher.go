package jsapi

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// LongPollTimeout is the longest that the server holds a waiting fetch request, and so the longest
// that a lost request delays messages.
const LongPollTimeout = 10 * time.Second

// Fetcher fetches messages from one pull consumer. Only one Fetch may run at a time.
//
// It sends its own requests, because jetstream.Fetch unsubscribes when it is cancelled.
// A message that is in transit at that moment would not be redelivered until its lease expired.
type Fetcher struct {
	// ConsumerExists is set by the owner when it has created the consumer. Fetch clears it if the consumer may have been deleted.
	ConsumerExists bool

	client         *Client
	lease          time.Duration
	requestSubject string
	inboxPrefix    string
	subscription   *nats.Subscription
	deliveries     chan *nats.Msg
	requestCount   int
}

// DeliveryHandler receives each message that a consumer delivers.
type DeliveryHandler func(*nats.Msg, *nats.MsgMetadata)

// NewFetcher returns a Fetcher for a consumer whose AckWait is lease. No Fetch may request more than maxFetchSize messages.
func (c *Client) NewFetcher(stream, consumer string, lease time.Duration, maxFetchSize int) (*Fetcher, error) {
	f := &Fetcher{
		client:         c,
		lease:          lease,
		requestSubject: jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + stream + "." + consumer,
		inboxPrefix:    c.conn.NewInbox() + ".",
		deliveries:     make(chan *nats.Msg, 2*maxFetchSize),
	}
	var err error
	f.subscription, err = c.conn.ChanSubscribe(f.inboxPrefix+"*", f.deliveries)
	return f, err
}

// Fetch passes up to maxMessages available messages to handle, and does not wait for more.
// If maxMessages is zero, it waits for one message, for at most LongPollTimeout.
func (f *Fetcher) Fetch(ctx context.Context, maxMessages int, handle DeliveryHandler) error {
	request := fmt.Appendf(nil, `{"batch":%d,"no_wait":true}`, maxMessages)
	timeout := time.Second
	if maxMessages == 0 {
		// The request must expire before this worker's leases do, or the server would redeliver the messages of a frozen
		// worker to that same worker. A lease is renewed four times per period, so three quarters of it always remain.
		expiresAfter := min(LongPollTimeout, f.lease*2/3)
		request = fmt.Appendf(nil, `{"batch":1,"expires":%d}`, expiresAfter)
		timeout += expiresAfter
		maxMessages = 1
	}

	f.requestCount++
	replySubject := f.inboxPrefix + strconv.Itoa(f.requestCount)
	if err := f.client.conn.PublishRequest(f.requestSubject, replySubject, request); err != nil {
		return err
	}

	requestCtx, cancel := f.client.monitor.newRequestContext(ctx, timeout)
	defer cancel()
	for remaining := maxMessages; remaining > 0; {
		select {
		case <-requestCtx.Done():
			f.ConsumerExists = false // the server may not answer a request to a deleted consumer
			return ctx.Err()
		case message := <-f.deliveries:
			metadata, err := message.Metadata()
			if err == nil {
				handle(message, metadata)
				remaining--
			} else if message.Subject == replySubject {
				return f.handleStatus(message)
			}
		}
	}
	return nil
}

// handleStatus returns nil for status 404 (no messages) and 408 (request expired), and an error for any other status.
func (f *Fetcher) handleStatus(message *nats.Msg) error {
	status := message.Header.Get("Status")
	if status == "404" || status == "408" {
		return nil
	}
	f.ConsumerExists = false
	return errors.New(strings.TrimSpace(status + " " + message.Header.Get("Description")))
}

// Close unsubscribes. The messages that were in transit remain available to TakeLateDeliveries.
// It waits for them as long as a server may stall, because their jobs would otherwise wait until their leases expired.
func (f *Fetcher) Close() {
	const drainTimeout = 2 * requestTimeout
	ctx, cancel := f.client.monitor.newRequestContext(context.Background(), drainTimeout)
	defer cancel()

	closed := f.subscription.StatusChanged(nats.SubscriptionClosed)
	if f.client.IsConnected() {
		if err := f.subscription.Drain(); err == nil {
			select {
			case <-closed:
			case <-ctx.Done():
			}
		}
	}
	_ = f.subscription.Unsubscribe() // fails only if the drain has already unsubscribed
}

// TakeLateDeliveries passes to handle the messages that arrived after the last Fetch returned, as they do if it timed out.
// It does not block, and must not run during a Fetch.
func (f *Fetcher) TakeLateDeliveries(handle DeliveryHandler) {
	for len(f.deliveries) > 0 {
		message := <-f.deliveries
		if metadata, err := message.Metadata(); err == nil {
			handle(message, metadata)
		}
	}
}
