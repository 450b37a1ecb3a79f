package store

import "context"

// ReserveCapacity claims storage for a new job whose input has inputSize bytes, or returns ErrFull.
func (s *Store) ReserveCapacity(inputSize int) error { return s.quota.ReserveJob(inputSize) }

// ReserveReplayCapacity claims storage to run a dead job again, or returns ErrFull. It may succeed when new jobs are rejected.
func (s *Store) ReserveReplayCapacity() error { return s.quota.ReserveReplay(0) }

// ReserveArchiveCapacity claims byteCount bytes for a history that shares the server's disk, or returns ErrFull.
func (s *Store) ReserveArchiveCapacity(byteCount int) error { return s.quota.ReserveArchive(byteCount) }

// CheckCapacity returns ErrFull if even a small job would be rejected.
func (s *Store) CheckCapacity() error { return s.quota.CheckCapacity() }

// DiscoverStorageLimit finds the server's storage limit and stores it for every client, unless the account has its own limit.
// Within some seconds of another call in the namespace, it returns a transient error.
func (s *Store) DiscoverStorageLimit(ctx context.Context) error {
	return s.quota.DiscoverServerLimit(ctx)
}

// UpdateSubmitLimit makes the public submit subjects reject messages while those would use the storage that stored jobs need.
func (s *Store) UpdateSubmitLimit(ctx context.Context) error {
	capacity := s.quota.GetCapacity()
	if s.isSubmitStreamOpen.Load() && capacity.IsAbundant() {
		return nil
	}

	// The stream is closed with a message size limit, because a limit on its bytes or messages could drop stored messages.
	const openMaxMessageSize, closedMaxMessageSize = -1, 1
	stream, err := s.client.GetStreamInfo(ctx, s.names.submitStream)
	if err != nil {
		return err
	}
	config := stream.Config
	isClosed := config.MaxMsgSize == closedMaxMessageSize
	shouldBeClosed := capacity.IsCritical()

	if isClosed != shouldBeClosed {
		config.MaxMsgSize = openMaxMessageSize
		if shouldBeClosed {
			config.MaxMsgSize = closedMaxMessageSize
		}
		s.submitStreamMu.Lock()
		err = s.client.UpdateStream(ctx, config)
		s.submitStreamMu.Unlock()
	}
	s.isSubmitStreamOpen.Store(err == nil && !shouldBeClosed)
	return err
}
