package jsapi

import (
	"context"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// This file holds the requests that a stream's leader answers. It builds them itself, because nats.go offers them
// only on a stream handle, which costs a round trip to obtain and cannot be forced to read from the leader.

// streamRequest has the members of every STREAM request that this package sends.
type streamRequest struct {
	Sequence       uint64 `json:"seq,omitzero"`
	LastForSubject string `json:"last_by_subj,omitzero"`
	Filter         string `json:"filter,omitzero"`
	NoErase        bool   `json:"no_erase,omitzero"`
	SubjectsFilter string `json:"subjects_filter,omitzero"`
	Offset         int    `json:"offset,omitzero"`
}

// streamReply has the members of every STREAM reply that this package reads.
type streamReply struct {
	Error   *jetstream.APIError `json:"error"`
	Message struct {
		Subject  string    `json:"subject"`
		Sequence uint64    `json:"seq"`
		Header   []byte    `json:"hdrs"`
		Data     []byte    `json:"data"`
		Time     time.Time `json:"time"`
	} `json:"message"`
	SubjectCount int `json:"total"`
	State        struct {
		Subjects      map[string]uint64 `json:"subjects"`
		MessageCount  int               `json:"messages"`
		ByteCount     uint64            `json:"bytes"`
		FirstSequence uint64            `json:"first_seq"`
		LastSequence  uint64            `json:"last_seq"`
	} `json:"state"`
}

// callStreamAPI sends request to $JS.API.STREAM.<operation>.<stream>, and retries transient errors.
func (c *Client) callStreamAPI(
	ctx context.Context, operation, stream string, request streamRequest,
) (reply streamReply, err error) {
	body, err := jsonx.Marshal(request)
	if err != nil {
		return reply, err
	}

	err = Retry(ctx, func() error {
		subject := jetstream.DefaultAPIPrefix + "STREAM." + operation + "." + stream
		message, err := c.sendRequest(ctx, &nats.Msg{Subject: subject, Data: body})
		if err != nil {
			return err
		}
		reply = streamReply{}
		if err := jsonx.Unmarshal(message.Data, &reply); err != nil {
			return err
		}
		if reply.Error != nil {
			return reply.Error
		}
		return nil
	})
	return reply, err
}

// StreamSummary is the part of a stream's state that the store reads while it runs jobs.
type StreamSummary struct {
	MessageCount                int
	ByteCount                   uint64
	FirstSequence, LastSequence uint64
}

// GetStreamSummary returns the leader's summary of stream.
func (c *Client) GetStreamSummary(ctx context.Context, stream string) (StreamSummary, error) {
	reply, err := c.callStreamAPI(ctx, "INFO", stream, streamRequest{})
	return StreamSummary{
		MessageCount:  reply.State.MessageCount,
		LastSequence:  reply.State.LastSequence,
		FirstSequence: reply.State.FirstSequence,
		ByteCount:     reply.State.ByteCount,
	}, err
}

// GetLastMessage returns the leader's latest message that matches subject, or ErrNotFound.
func (c *Client) GetLastMessage(ctx context.Context, stream, subject string) (*jetstream.RawStreamMsg, error) {
	return c.readFromLeader(ctx, stream, streamRequest{LastForSubject: subject})
}

// GetMessage returns the leader's message at sequence, or ErrNotFound.
func (c *Client) GetMessage(ctx context.Context, stream string, sequence uint64) (*jetstream.RawStreamMsg, error) {
	return c.readFromLeader(ctx, stream, streamRequest{Sequence: sequence})
}

func (c *Client) readFromLeader(ctx context.Context, stream string, request streamRequest) (*jetstream.RawStreamMsg, error) {
	reply, err := c.callStreamAPI(ctx, "MSG.GET", stream, request)
	if HasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}

	stored := reply.Message
	message := &jetstream.RawStreamMsg{Subject: stored.Subject, Sequence: stored.Sequence, Data: stored.Data, Time: stored.Time}
	if len(stored.Header) > 0 {
		message.Header, err = nats.DecodeHeadersMsg(stored.Header)
	}
	return message, err
}

// DeleteMessage deletes the message at sequence, and reports whether it existed.
func (c *Client) DeleteMessage(ctx context.Context, stream string, sequence uint64) (isDeleted bool, err error) {
	_, err = c.callStreamAPI(ctx, "MSG.DELETE", stream, streamRequest{Sequence: sequence, NoErase: true})
	if HasCode(err, codeSequenceNotFound, jetstream.JSErrCodeMessageNotFound) {
		return false, nil
	}

	// The server also returns codeDeleteFailed for a message that is already deleted.
	if HasCode(err, codeDeleteFailed) {
		_, readErr := c.callStreamAPI(ctx, "MSG.GET", stream, streamRequest{Sequence: sequence})
		if HasCode(readErr, jetstream.JSErrCodeMessageNotFound) {
			return false, nil
		}
	}
	return err == nil, err
}

// DeleteMessages deletes the messages at sequences, one after another.
func (c *Client) DeleteMessages(ctx context.Context, stream string, sequences []uint64) error {
	for _, sequence := range sequences {
		if _, err := c.DeleteMessage(ctx, stream, sequence); err != nil {
			return err
		}
	}
	return nil
}

// PurgeUpTo deletes the messages that match filter, up to and including lastSequence. It deletes nothing if lastSequence is zero.
func (c *Client) PurgeUpTo(ctx context.Context, stream, filter string, lastSequence uint64) error {
	// The server treats a purge up to sequence 0 as a purge of every message.
	if lastSequence == 0 {
		return nil
	}
	_, err := c.callStreamAPI(ctx, "PURGE", stream, streamRequest{Filter: filter, Sequence: lastSequence + 1})
	return err
}

// PurgeAll deletes every message that matches one of filters. It stops at the first error.
func (c *Client) PurgeAll(ctx context.Context, stream string, filters ...string) error {
	for _, filter := range filters {
		if _, err := c.callStreamAPI(ctx, "PURGE", stream, streamRequest{Filter: filter}); err != nil {
			return err
		}
	}
	return nil
}

// MaxSubjectsToList is about the number of subjects up to which one ListSubjects costs less than several CountMessages.
const MaxSubjectsToList = 2000

// ListSubjects returns the message count of each subject that matches filter.
func (c *Client) ListSubjects(ctx context.Context, stream, filter string) (map[string]uint64, error) {
	messageCounts := map[string]uint64{}
	for offset := 0; ; {
		page, err := c.callStreamAPI(ctx, "INFO", stream, streamRequest{SubjectsFilter: filter, Offset: offset})
		if err != nil {
			return nil, err
		}
		maps.Copy(messageCounts, page.State.Subjects)
		offset += len(page.State.Subjects)
		if len(page.State.Subjects) == 0 || offset >= page.SubjectCount {
			return messageCounts, nil
		}
	}
}
