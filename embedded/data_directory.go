package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// ErrLocked is wrapped by the error of Start if another server is using the data directory.
var ErrLocked = errors.New("in use by another worker")

const (
	lockFileName = "lock"
	// runningMarkerName is a file that exists from Start until Close. If Start finds it, the previous run crashed.
	runningMarkerName = "running"
)

// dataDirectory is a locked data directory. NATS takes no lock itself, and two servers on one directory lose writes.
type dataDirectory struct {
	path string
	lock *flock.Flock
	// wasUnclean means that the running marker existed when the directory was locked.
	wasUnclean bool
}

func lockDataDirectory(path string) (*dataDirectory, error) {
	if path == "" {
		return nil, errors.New("embedded NATS needs a data directory, but Options.Dir is empty")
	}
	if err := createPrivateDirectory(path); err != nil {
		return nil, fmt.Errorf("data directory: %w", err)
	}

	directory := &dataDirectory{path: path, lock: flock.New(filepath.Join(path, lockFileName))}
	isLocked, err := directory.lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("locking data directory %s: %w", path, err)
	}
	if !isLocked {
		return nil, fmt.Errorf("data directory %s is %w: join that one with --nats and its URL, or choose another --data",
			path, ErrLocked)
	}

	_, err = os.Stat(directory.getRunningMarkerPath())
	directory.wasUnclean = err == nil
	return directory, nil
}

// createPrivateDirectory creates path and its JetStream subdirectory with access for the owner only. If path already holds
// files, or is a volume that another user owns, its mode is not changed, and the mode of the subdirectory protects the data.
func createPrivateDirectory(path string) error {
	if entries, err := os.ReadDir(path); err == nil && len(entries) == 0 {
		if err := os.Chmod(path, 0o700); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}

	jetStreamPath := filepath.Join(path, server.JetStreamStoreDir)
	if err := os.MkdirAll(jetStreamPath, 0o700); err != nil {
		return err
	}
	return os.Chmod(jetStreamPath, 0o700)
}

func (d *dataDirectory) getRunningMarkerPath() string {
	return filepath.Join(d.path, runningMarkerName)
}

func (d *dataDirectory) createRunningMarker() error {
	file, err := os.OpenFile(d.getRunningMarkerPath(), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return fmt.Errorf("data directory: %w", err)
	}
	return errors.Join(file.Sync(), file.Close())
}

// unlockAfterCleanShutdown deletes the running marker, and unlocks the directory.
func (d *dataDirectory) unlockAfterCleanShutdown() error {
	err := os.Remove(d.getRunningMarkerPath())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, d.lock.Unlock())
}

// unlockAfterFailedStart unlocks the directory. It keeps the running marker only if the previous run left it.
func (d *dataDirectory) unlockAfterFailedStart() error {
	if d.wasUnclean {
		return d.lock.Unlock()
	}
	return d.unlockAfterCleanShutdown()
}
