//go:build unix

package embedded

import "golang.org/x/sys/unix"

const errDiskFull = unix.ENOSPC

func getFreeBytes(directory string) (int64, error) {
	var stats unix.Statfs_t
	err := unix.Statfs(directory, &stats)
	return int64(stats.Bavail) * int64(stats.Bsize), err //nolint:unconvert // the types differ between systems
}
