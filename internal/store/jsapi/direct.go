package jsapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// This file holds the direct reads. It builds them itself, because package jetstreamext allocates half a megabyte for each.

const (
	// MaxMessagesPerRead bounds the messages of one direct read, so that they fit in the connection's buffers.
	MaxMessagesPerRead = 256
	// MaxBytesPerRead ends a direct read after the message that exceeds it.
	MaxBytesPerRead = 4 << 20
	// PendingCountHeader holds, on each message of a direct read, the number of matching messages after it.
	PendingCountHeader = "Nats-Num-Pending"

	// minLargeReadSubjects is the number of subjects from which a read uses the read connection.
	// It equals the number of jobs in a full dispatch message.
	minLargeReadSubjects = 64
	// directReadTimeout is shorter than requestTimeout, because another replica may answer the retry.
	directReadTimeout = requestTimeout / 2
)

// DirectRequest is the body of a DIRECT.GET request.
type DirectRequest struct {
	StartSequence uint64    `json:"seq,omitzero"`
	Filter        string    `json:"next_by_subj,omitzero"`
	MaxMessages   int       `json:"batch,omitzero"`
	StartTime     time.Time `json:"start_time,omitzero"`
	MaxBytes      int       `json:"max_bytes,omitzero"`
	// LastForSubjects requests the latest message of each subject. The server accepts at most 1,024 subjects.
	LastForSubjects []string `json:"multi_last,omitzero"`
}

// ReadDirect returns the messages that request selects, from any replica of stream.
func (c *Client) ReadDirect(ctx context.Context, stream string, request DirectRequest) ([]*jetstream.RawStreamMsg, error) {
	body, err := jsonx.Marshal(request)
	if err != nil {
		return nil, err
	}

	var replies []*nats.Msg
	maxReplies := request.MaxMessages + len(request.LastForSubjects) + 1
	err = Retry(ctx, func() (err error) {
		if len(request.LastForSubjects) >= minLargeReadSubjects {
			// The read connection does not reconnect, and may close at any time.
			replies, err = c.sendDirectRequest(ctx, c.getReadConnection(), stream, body, maxReplies)
			if !errors.Is(err, nats.ErrConnectionClosed) {
				return err
			}
		}
		replies, err = c.sendDirectRequest(ctx, c.conn, stream, body, maxReplies)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading stream %s: %w", stream, err)
	}

	messages := make([]*jetstream.RawStreamMsg, len(replies))
	for i, reply := range replies {
		messages[i], err = parseDirectReply(reply)
		if err != nil {
			return nil, fmt.Errorf("reading stream %s: %w", stream, err)
		}
	}
	return messages, nil
}

func (c *Client) sendDirectRequest(
	ctx context.Context, conn *nats.Conn, stream string, body []byte, maxReplies int,
) ([]*nats.Msg, error) {
	replies := make(chan *nats.Msg, maxReplies)
	subscription, err := conn.ChanSubscribe(conn.NewInbox(), replies)
	if err != nil {
		return nil, err
	}
	defer func() { _ = subscription.Unsubscribe() }()

	if err := conn.PublishRequest(jetstream.DefaultAPIPrefix+"DIRECT.GET."+stream, subscription.Subject, body); err != nil {
		return nil, err
	}
	ctx, cancel := c.monitor.newRequestContext(ctx, directReadTimeout)
	defer cancel()
	return collectReplies(ctx, replies)
}

// collectReplies returns the replies that precede status 204 (end of batch) or 404 (no message). Any other status is transient.
func collectReplies(ctx context.Context, replies <-chan *nats.Msg) (messages []*nats.Msg, err error) {
	for {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case reply := <-replies:
			status := reply.Header.Get("Status")
			switch status {
			case "":
				messages = append(messages, reply)
			case "204", "404":
				return messages, nil
			default:
				return nil, fmt.Errorf("status %s %s: %w", status, reply.Header.Get("Description"), nats.ErrNoResponders)
			}
		}
	}
}

func parseDirectReply(reply *nats.Msg) (*jetstream.RawStreamMsg, error) {
	sequence, err := strconv.ParseUint(getLastValue(reply.Header, jetstream.SequenceHeader), 10, 64)
	if err != nil {
		return nil, err
	}
	storedAt, err := time.Parse(time.RFC3339Nano, getLastValue(reply.Header, jetstream.TimeStampHeaer))
	if err != nil {
		return nil, err
	}
	return &jetstream.RawStreamMsg{
		Subject:  getLastValue(reply.Header, jetstream.SubjectHeader),
		Sequence: sequence,
		Time:     storedAt,
		Header:   reply.Header,
		Data:     reply.Data,
	}, nil
}

// getLastValue returns the last value of a header, because the server appends its own headers to the stored ones.
func getLastValue(header nats.Header, key string) string {
	values := header[key]
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// ReadLastMessages returns the latest message of each of subjects that has one, from any replica.
func (c *Client) ReadLastMessages(
	ctx context.Context, stream string, subjects []string,
) (map[string]*jetstream.RawStreamMsg, error) {
	bySubject := make(map[string]*jetstream.RawStreamMsg, len(subjects))
	err := c.VisitLastMessages(ctx, stream, subjects, func(message *jetstream.RawStreamMsg) error {
		bySubject[message.Subject] = message
		return nil
	})
	return bySubject, err
}

// VisitLastMessages is ReadLastMessages for messages that may be too large to be in memory together.
func (c *Client) VisitLastMessages(
	ctx context.Context, stream string, subjects []string, visit func(*jetstream.RawStreamMsg) error,
) error {
	for unread := range slices.Chunk(subjects, MaxMessagesPerRead) {
		for len(unread) > 0 {
			messages, err := c.ReadDirect(ctx, stream, DirectRequest{LastForSubjects: unread, MaxBytes: MaxBytesPerRead})
			if err != nil {
				return err
			}
			unread = listUnreadSubjects(unread, messages)

			for _, message := range messages {
				if err := visit(message); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// listUnreadSubjects returns the subjects to request again, if the server has truncated messages, its reply for subjects.
func listUnreadSubjects(subjects []string, messages []*jetstream.RawStreamMsg) []string {
	if len(messages) == 0 || getLastValue(messages[len(messages)-1].Header, PendingCountHeader) == "0" {
		return nil
	}

	isRead := make(map[string]bool, len(messages))
	for _, message := range messages {
		isRead[message.Subject] = true
	}
	return slices.DeleteFunc(slices.Clone(subjects), func(subject string) bool { return isRead[subject] })
}

// ReadPage returns the next messages of stream after afterSequence, whatever their subjects, from any replica.
// Unlike a read with a filter, its cost does not depend on the size of the stream.
func (c *Client) ReadPage(ctx context.Context, stream string, afterSequence uint64, limit int) ([]*jetstream.RawStreamMsg, error) {
	return c.ReadDirect(ctx, stream, DirectRequest{StartSequence: afterSequence + 1, MaxMessages: limit, MaxBytes: MaxBytesPerRead})
}

// FindSequenceBefore returns the sequence that precedes the first message of stream that was stored at or after since,
// or lastSequence if there is none.
func (c *Client) FindSequenceBefore(ctx context.Context, stream string, since time.Time, lastSequence uint64) (uint64, error) {
	first, err := c.ReadDirect(ctx, stream, DirectRequest{StartTime: since, MaxMessages: 1})
	if err != nil || len(first) == 0 {
		return lastSequence, err
	}
	return first[0].Sequence - 1, nil
}

// ScanMessages returns the first messages that match filter at or after startSequence, from any replica.
// It returns at most limit, and at most MaxMessagesPerRead. It returns fewer if they are large.
func (c *Client) ScanMessages(
	ctx context.Context, stream, filter string, startSequence uint64, limit int,
) ([]*jetstream.RawStreamMsg, error) {
	return c.ReadDirect(ctx, stream, DirectRequest{
		StartSequence: max(startSequence, 1),
		Filter:        filter,
		MaxMessages:   min(limit, MaxMessagesPerRead),
		MaxBytes:      4 * MaxBytesPerRead,
	})
}

// CountMessages returns the number of messages that match filter at or after startSequence, and the time of the first.
func (c *Client) CountMessages(ctx context.Context, stream, filter string, startSequence uint64) (int, time.Time, error) {
	first, err := c.ScanMessages(ctx, stream, filter, startSequence, 1)
	if err != nil || len(first) == 0 {
		return 0, time.Time{}, err
	}
	pendingCount, err := strconv.Atoi(first[0].Header.Get(PendingCountHeader))
	return 1 + pendingCount, first[0].Time, err
}
