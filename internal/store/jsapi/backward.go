package jsapi

import (
	"context"
	"iter"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
)

// ScanBackward yields the messages that match filter after afterSequence, up to and including lastSequence,
// a page at a time and newest first. A zero lastSequence means the end of the stream, and an empty filter matches all.
//
// A stream can only be read forwards, so it reads ranges of sequences, whose length adapts to how many messages match.
func (c *Client) ScanBackward(
	ctx context.Context, stream, filter string, afterSequence, lastSequence uint64,
) iter.Seq2[[]*jetstream.RawStreamMsg, error] {
	return func(yield func([]*jetstream.RawStreamMsg, error) bool) {
		first, err := c.ScanMessages(ctx, stream, filter, afterSequence+1, 1)
		if len(first) > 0 && lastSequence == 0 {
			var summary StreamSummary
			summary, err = c.GetStreamSummary(ctx, stream)
			lastSequence = summary.LastSequence
		}
		if err != nil {
			yield(nil, err)
			return
		}

		for rangeLength := uint64(MaxMessagesPerRead / 4); len(first) > 0 && lastSequence >= first[0].Sequence; {
			startSequence := lastSequence + 1 - min(rangeLength, lastSequence+1-first[0].Sequence)
			messages, err := c.ScanMessages(ctx, stream, filter, startSequence, int(lastSequence+1-startSequence))
			if err != nil {
				yield(nil, err)
				return
			}
			if isRangeTruncated(messages, lastSequence) {
				rangeLength = (lastSequence + 1 - startSequence) / 2
				continue
			}

			messages = slices.DeleteFunc(messages, func(message *jetstream.RawStreamMsg) bool { return message.Sequence > lastSequence })
			slices.Reverse(messages)
			if len(messages) > 0 && !yield(messages, nil) {
				return
			}
			if len(messages) <= MaxMessagesPerRead/2 {
				rangeLength *= 2
			}
			lastSequence = startSequence - 1
		}
	}
}

// isRangeTruncated reports whether further matching messages may follow messages, up to lastSequence.
func isRangeTruncated(messages []*jetstream.RawStreamMsg, lastSequence uint64) bool {
	if len(messages) == 0 {
		return false
	}
	last := messages[len(messages)-1]
	return last.Sequence < lastSequence && getLastValue(last.Header, PendingCountHeader) != "0"
}
