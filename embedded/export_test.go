package embedded

// StartWithDisk is Start with a function that simulates the disk's free space.
var StartWithDisk = startWithDisk

// SimulateDiskFullError logs what NATS logs when a write fails because the disk is full.
func (s *Server) SimulateDiskFullError() { s.logger.Errorf("Critical write error: %v", errDiskFull) }
