package search

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes      = 4 << 20
	maxDirectoryBytes = 64 << 20
)

var (
	textExtensions       = []string{".md", ".markdown", ".mdx", ".txt", ".text", ".rst"}
	whiteSpaceNormalizer = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ")
)

// fileEntry is the metadata of one file. Two equal entries are assumed to have the same text.
type fileEntry struct {
	path                   string
	size, modifiedUnixNano int64
	mode                   fs.FileMode
	// skipReason is not empty if the metadata shows that the file cannot be searched.
	skipReason string
}

// listFiles returns the text files in directory, except hidden ones.
// directory must refuse symbolic links that lead outside it, as the file system of an os.Root does.
func listFiles(ctx context.Context, directory fs.FS) ([]fileEntry, error) {
	var files []fileEntry
	var totalBytes int64
	err := fs.WalkDir(directory, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == "." || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case err != nil:
			files = append(files, fileEntry{path: name, skipReason: err.Error()})
		case strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case !entry.IsDir() && slices.Contains(textExtensions, strings.ToLower(path.Ext(name))):
			file := statFile(directory, name)
			files = append(files, file)
			totalBytes += file.size
		}

		if totalBytes > maxDirectoryBytes {
			return errors.New("the total size of its text files is over the limit of 64 MiB")
		}
		return nil
	})
	return files, err
}

// statFile returns the entry for the file name. An entry with a skipReason has size 0.
func statFile(directory fs.FS, name string) fileEntry {
	info, err := fs.Stat(directory, name)
	switch {
	case err != nil:
		return fileEntry{path: name, skipReason: err.Error()}
	case !info.Mode().IsRegular():
		return fileEntry{path: name, skipReason: "the file is not a regular file"}
	case info.Size() > maxFileBytes:
		return fileEntry{path: name, skipReason: "the file is over the limit of 4 MiB"}
	}
	return fileEntry{path: name, size: info.Size(), modifiedUnixNano: info.ModTime().UnixNano(), mode: info.Mode()}
}

// readText returns the file's text, with \n for every line ending and a space for every no-break space.
func (f fileEntry) readText(directory fs.FS) (string, error) {
	if f.skipReason != "" {
		return "", errors.New(f.skipReason)
	}
	file, err := directory.Open(f.path)
	if err != nil {
		return "", err
	}
	defer file.Close()

	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return "", err
	}
	if bytes.IndexByte(text, 0) >= 0 || !utf8.Valid(text) {
		return "", errors.New("the file is not text in UTF-8, or in UTF-16 with a byte order mark")
	}
	return whiteSpaceNormalizer.Replace(string(text)), nil
}
