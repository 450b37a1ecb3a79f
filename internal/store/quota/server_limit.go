package quota

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// NATS shows a server's own limit, max_file_store, only to the system account. But its reply to any request to create
// a stream shows whether the stream's MaxBytes would fit. So a worker searches for the limit with such requests,
// each of which is invalid for a second reason, so that no stream is created.

const (
	serverLimitKey = "server"
	// minSearchInterval is the shortest time between two searches in a namespace.
	minSearchInterval = 10 * time.Second

	codeNoPeers             jetstream.ErrorCode = 10005
	codeInsufficientStorage jetstream.ErrorCode = 10047
	codeInvalidStreamConfig jetstream.ErrorCode = 10052
)

// serverLimit is the stored result of the search.
type serverLimit struct {
	// Bytes is about how much the account can store on one server. It is zero until a search has finished.
	Bytes int64 `json:"bytes"`
	// SearchStartedAt is when a worker last began a search.
	SearchStartedAt time.Time `json:"asked,omitzero"`
}

// DiscoverServerLimit finds the server's storage limit and stores it for every client, unless the account has its own limit.
// Within minSearchInterval of another search, which may be unfinished or may predate a change, it returns a transient error.
func (t *Tracker) DiscoverServerLimit(ctx context.Context) error {
	usedBytes, accountLimit, err := t.getAccountUsage(ctx)
	if err != nil || accountLimit >= 0 {
		return err
	}
	if err := t.claimSearch(ctx); err != nil {
		return err
	}

	limitBytes, err := t.findLargestStreamSize(ctx)
	if err != nil {
		return err
	}
	// A cluster compares MaxBytes with the free storage, and a standalone server compares it with the whole limit.
	if t.config.Client.IsClustered() {
		limitBytes += usedBytes
	}

	_, err = t.serverLimits.Update(ctx, serverLimitKey, func(stored *serverLimit) bool {
		differsByOverOnePercent := math.Abs(float64(stored.Bytes-limitBytes)) > float64(limitBytes)/100
		stored.Bytes = limitBytes
		return differsByOverOnePercent
	})
	return err
}

// claimSearch lets one worker search at a time. Concurrent searches would each find only what the
// other's probe stream leaves free.
func (t *Tracker) claimSearch(ctx context.Context) error {
	var isClaimed bool
	_, err := t.serverLimits.Update(ctx, serverLimitKey, func(stored *serverLimit) bool {
		isClaimed = time.Since(stored.SearchStartedAt).Abs() > minSearchInterval
		if isClaimed {
			stored.SearchStartedAt = time.Now()
		}
		return isClaimed
	})
	if err == nil && !isClaimed {
		return jsapi.ErrConcurrentUpdate
	}
	return err
}

// findLargestStreamSize searches from 64 KiB to 256 TiB. Its result is up to 2% too low, or 16% on five or more servers.
func (t *Tracker) findLargestStreamSize(ctx context.Context) (int64, error) {
	// Both bounds are base-2 logarithms of a size in bytes. The lower bound fits, and the upper bound does not.
	lowerBound := 16.0
	upperBound := 48.0
	result, err := t.probeStreamSize(ctx, lowerBound)
	if err != nil {
		return 0, err
	}

	// A cluster counts a deleted stream for some time, so no reply after a successful creation is reliable.
	// Where probes create streams, the search therefore descends in small steps, and ends at the first size that fits.
	if result == sizeFitsAndWasCreated {
		for upperBound > lowerBound {
			upperBound -= 0.25
			result, err = t.probeStreamSize(ctx, upperBound)
			if err != nil {
				return 0, err
			}
			if result != sizeTooLarge {
				lowerBound = upperBound
			}
		}
	}

	for upperBound-lowerBound > 1.0/32 {
		middle := (lowerBound + upperBound) / 2
		result, err = t.probeStreamSize(ctx, middle)
		if err != nil {
			return 0, err
		}
		if result == sizeTooLarge {
			upperBound = middle
		} else {
			lowerBound = middle
		}
	}
	return int64(math.Exp2(lowerBound)), nil
}

type probeResult int

const (
	sizeTooLarge probeResult = iota
	sizeFits
	sizeFitsAndWasCreated
)

// probeStreamSize tests whether a stream of 2^log2Bytes bytes fits. On five or more servers the request
// is valid, so the stream is created, and probeStreamSize deletes it.
func (t *Tracker) probeStreamSize(ctx context.Context, log2Bytes float64) (probeResult, error) {
	client := t.config.Client
	stream := jetstream.StreamConfig{
		Name:     t.config.Queues.Name + "_PROBE",
		Subjects: []string{t.config.ProbeSubject},
		MaxBytes: int64(math.Exp2(log2Bytes)),
	}
	if client.IsClustered() { // a cluster validates the configuration before the size, and the number of servers after it
		stream.Replicas = 5
	} else {
		stream.MaxAge = -1
	}

	err := client.CreateStream(ctx, stream)
	switch {
	case err == nil:
		return sizeFitsAndWasCreated, client.DeleteStream(ctx, stream.Name)
	case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse): // a worker died before it deleted its probe stream
		return sizeTooLarge, errors.Join(err, jsapi.ErrConcurrentUpdate, client.DeleteStream(ctx, stream.Name))
	case jsapi.HasCode(err, codeInsufficientStorage),
		jsapi.HasCode(err, codeNoPeers) && strings.Contains(err.Error(), "insufficient storage"):
		return sizeTooLarge, nil
	case jsapi.HasCode(err, codeNoPeers, codeInvalidStreamConfig):
		return sizeFits, nil
	default:
		return sizeTooLarge, err
	}
}
