package batchfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// atomicFile is a temporary file that is renamed to targetPath once it is complete, so that no reader sees a partial file.
type atomicFile struct {
	*os.File
	targetPath string
}

// createAtomicFile creates the temporary file in the directory of targetPath.
// It follows a symbolic link at targetPath, and uses the permissions of an existing file.
func createAtomicFile(targetPath string) (*atomicFile, error) {
	resolvedPath, err := filepath.EvalSymlinks(targetPath)
	if err == nil {
		targetPath = resolvedPath
	}

	mode := fs.FileMode(0o666)
	existing, err := os.Stat(targetPath)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !existing.Mode().IsRegular():
		return nil, errors.New("it is a directory or a device, not a file")
	default:
		mode = existing.Mode().Perm()
	}

	directory := filepath.Dir(targetPath)
	file, err := os.OpenFile(filepath.Join(directory, ".holdfast-"+rand.Text()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, fmt.Errorf("directory %s: %w", directory, errors.Unwrap(err))
	}
	return &atomicFile{File: file, targetPath: targetPath}, nil
}

// replaceTarget syncs and closes the temporary file, and renames it to targetPath.
func (f *atomicFile) replaceTarget() error {
	syncErr := f.Sync()
	if err := errors.Join(syncErr, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), f.targetPath)
}

// removeTemporaryFile has no effect after a successful replaceTarget.
func (f *atomicFile) removeTemporaryFile() {
	_ = f.Close()
	_ = os.Remove(f.Name())
}
