package history

import (
	"context"
	"time"
)

// NATS gives each request to one of the processes that serve the history. One that is frozen or partitioned keeps its
// subscription for minutes, so a request without a reply is sent again. Every operation is idempotent.

// maxResends bounds the additional load on a database that is only slow.
const maxResends = 8

// resendIntervals is well above the usual duration of each class of request.
// A large read is never sent again, because duplicates would make the others time out.
var resendIntervals = [classCount]time.Duration{
	classLookup:    250 * time.Millisecond,
	classRead:      400 * time.Millisecond,
	classLargeRead: 2 * requestTimeout,
	classScan:      600 * time.Millisecond,
	classDelete:    600 * time.Millisecond,
}

// sendWithResends is sendRequest for the first message of an operation. It returns the outcome of the attempt that ends first.
func (r *Remote) sendWithResends(ctx context.Context, request []byte, deadline time.Time) ([]byte, error) {
	type outcome struct {
		reply []byte
		err   error
	}
	outcomes := make(chan outcome)
	returned := make(chan struct{})
	defer close(returned)
	sendAttempt := func() {
		reply, err := r.sendRequest(ctx, r.subject, request, deadline)
		select {
		case outcomes <- outcome{reply: reply, err: err}:
		case <-returned:
			if err == nil && reply[0] == statusChunk {
				fields := decoder{data: reply[1:]}
				_ = r.conn.Publish(string(fields.readField()), []byte(cancelTransfer)) // If it fails, the server's timeout ends the transfer.
			}
		}
	}

	ticker := time.NewTicker(resendIntervals[operation(request[0]).getClass()])
	defer ticker.Stop()
	for resendCount := 0; ; resendCount++ {
		if resendCount <= maxResends {
			go sendAttempt()
		}
		select {
		case first := <-outcomes:
			return first.reply, first.err
		case <-ticker.C:
		}
	}
}
