package sqlhistory

import (
	"context"
	"sync"
	"sync/atomic"
)

// retriedOnce is like sync.Once, except that a call that fails does not count, and that waiting ends with a context.
type retriedOnce struct {
	isDone     atomic.Bool
	createLock sync.Once
	lock       chan struct{}
}

func (o *retriedOnce) runOnce(ctx context.Context, action func(context.Context) error) error {
	if o.isDone.Load() {
		return nil
	}
	o.createLock.Do(func() { o.lock = make(chan struct{}, 1) })
	select {
	case o.lock <- struct{}{}:
		defer func() { <-o.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}

	if o.isDone.Load() {
		return nil
	}
	err := action(ctx)
	o.isDone.Store(err == nil)
	return err
}
