package embedded

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// diskMarginBytes is the free space that messages may not use. It covers the rewriting
	// of 8 MiB blocks, the state of consumers, and the writes between two checks.
	diskMarginBytes = 32 << 20
	// minDiskCheckInterval applies while less than 1 GiB is free. It is added once more for each free
	// GiB, up to 20 times in total.
	minDiskCheckInterval = 100 * time.Millisecond
	// serverLimitBytes is too high to be reached. The server's limit is fixed at startup,
	// so the account's limit is the one that follows the free space.
	serverLimitBytes = 1 << 60
)

// freeBytesFunc returns the free space of the file system that holds directory.
type freeBytesFunc func(directory string) (int64, error)

// monitorDisk keeps the storage limit at what the disk can hold, as other programs use and free space, until ctx ends.
// NATS only rejects a write that exceeds the limit, but a write that fails on the disk disables its stream until a restart.
func (s *Server) monitorDisk(ctx context.Context) {
	ticker := time.NewTicker(minDiskCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}

		freeBytes := s.updateStorageLimit(s.natsServer.Load())
		if freeBytes > diskMarginBytes && s.logger.hasDiskFullError.Load() {
			s.restartNATSServer()
		}
		ticker.Reset(minDiskCheckInterval * time.Duration(min(1+freeBytes>>30, 20)))
	}
}

// updateStorageLimit sets the account's limit from the disk's free space, and returns the free space.
// If the operating system does not report it, the limit is not changed and the result is zero.
func (s *Server) updateStorageLimit(natsServer *server.Server) (freeBytes int64) {
	freeBytes, err := s.getFreeBytes(s.directory.path)
	if err != nil {
		return 0
	}

	account := natsServer.GlobalAccount()
	// The update fails only while JetStream is disabled, and a restart enables it again.
	_ = account.UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": {
		MaxStore:             max(int64(account.JetStreamUsage().Store)+freeBytes-diskMarginBytes, 1),
		MaxMemory:            -1,
		MaxStreams:           -1,
		MaxConsumers:         -1,
		MaxAckPending:        -1,
		MemoryMaxStreamBytes: -1,
		StoreMaxStreamBytes:  -1,
	}})
	return freeBytes
}

// restartNATSServer replaces a server on which a write has failed because the disk was full. Its clients reconnect automatically.
func (s *Server) restartNATSServer() {
	s.logger.hasDiskFullError.Store(false)
	s.logger.output.Warn("the disk was full and has free space again; restarting embedded NATS")
	stopNATSServer(s.natsServer.Load())

	if err := s.startNATSServer(); err != nil {
		s.logger.Errorf("cannot restart: %v", err)
		s.logger.hasDiskFullError.Store(true) // the next check tries again
	}
}
