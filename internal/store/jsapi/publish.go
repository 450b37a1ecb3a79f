package jsapi

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
)

const (
	// MaxUnbatchedMessages is the most messages that a standalone server stores faster one by one than in an atomic batch.
	MaxUnbatchedMessages = 8
)

// Message is one write to a stream. The common headers are fields, so that Publish can reuse one header map for a whole batch.
type Message struct {
	Subject string
	Data    []byte
	// IsConditional makes the server store the message only if the last sequence of Subject is ExpectedSequence.
	// An ExpectedSequence of zero requires that Subject has no message.
	IsConditional    bool
	ExpectedSequence uint64
	// TTL is rounded up to whole seconds. With zero, the message does not expire.
	TTL time.Duration
	// Fields are headers that cost no map. Those with an empty Key are not sent.
	Fields [2]HeaderField
	// Header holds any other headers.
	Header nats.Header
}

// HeaderField is one header of a Message.
type HeaderField struct{ Key, Value string }

// FormatToken returns the form that a dispatch token or a generation has in headers and subjects.
func FormatToken(token uint64) string { return strconv.FormatUint(token, 36) }

// IsFasterUnbatched reports whether messageCount messages are stored faster one by one than in an atomic batch.
// For each atomic batch, a standalone server creates a staging store, which costs about a dozen disk syncs.
func (c *Client) IsFasterUnbatched(messageCount int) bool {
	return messageCount == 1 || !c.isClustered && messageCount <= MaxUnbatchedMessages
}

// Publish stores all of messages or none, and returns the sequence of the last. It makes one attempt.
//
// It implements the atomic batch protocol itself, because package jetstreamext allocates a header map for every message.
func (c *Client) Publish(ctx context.Context, messages ...*Message) (lastSequence uint64, err error) {
	// A reconnecting connection would buffer the messages, and send them after an unbounded delay.
	if c.conn.IsReconnecting() {
		return 0, nats.ErrDisconnected
	}

	header := nats.Header{}
	var headerValues [7]string
	headerCount := 0
	setHeader := func(key, value string) {
		headerValues[headerCount] = value
		header[key] = headerValues[headerCount : headerCount+1]
		headerCount++
	}

	var outgoing nats.Msg
	isBatch := len(messages) > 1
	batchID := strconv.FormatUint(rand.Uint64(), 36)
	for i, message := range messages {
		clear(header)
		headerCount = 0
		maps.Copy(header, message.Header)
		if message.IsConditional {
			setHeader(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(message.ExpectedSequence, 10))
		}
		if message.TTL > 0 {
			setHeader(jetstream.MsgTTLHeader, strconv.FormatInt(int64((message.TTL+time.Second-1)/time.Second), 10))
		}
		for _, field := range message.Fields {
			if field.Key != "" {
				setHeader(field.Key, field.Value)
			}
		}
		if isBatch {
			setHeader("Nats-Batch-Id", batchID)
			setHeader("Nats-Batch-Sequence", strconv.Itoa(i+1))
		}

		outgoing = nats.Msg{Subject: message.Subject, Header: header, Data: message.Data}
		if i < len(messages)-1 {
			if err := c.conn.PublishMsg(&outgoing); err != nil {
				return 0, err
			}
		}
	}

	// The last message commits the batch, and is the only one that the server acknowledges.
	if isBatch {
		setHeader("Nats-Batch-Commit", "1")
	}
	reply, err := c.sendRequest(ctx, &outgoing)
	if err != nil {
		return 0, err
	}
	return parseAcknowledgement(reply.Data)
}

func parseAcknowledgement(data []byte) (sequence uint64, err error) {
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	err = jsonx.Unmarshal(data, &ack)
	if ack.Error != nil {
		return 0, ack.Error
	}
	if err != nil || ack.Sequence == 0 { // a subscriber to the subject replied before the stream did
		return 0, errors.Join(jetstream.ErrNoStreamResponse, err)
	}
	return ack.Sequence, nil
}

// PublishNewAsync sends message on condition that its subject is empty, and does not wait for the acknowledgement.
// It uses only the Subject, Header and Data of message, and makes one attempt.
func (c *Client) PublishNewAsync(message *Message) (jetstream.PubAckFuture, error) {
	if c.conn.IsReconnecting() { // see Publish
		return nil, nats.ErrDisconnected
	}
	return c.jetStream.PublishMsgAsync(&nats.Msg{Subject: message.Subject, Header: maps.Clone(message.Header), Data: message.Data},
		jetstream.WithExpectLastSequencePerSubject(0), jetstream.WithRetryAttempts(0))
}

// PublishWithRetry is Publish, repeated after transient errors.
func (c *Client) PublishWithRetry(ctx context.Context, messages ...*Message) (lastSequence uint64, err error) {
	err = Retry(ctx, func() (err error) {
		lastSequence, err = c.Publish(ctx, messages...)
		return err
	})
	return lastSequence, err
}
