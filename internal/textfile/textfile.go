// Package textfile reads small text files that people edit, such as a configuration or a key.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxSize = 1 << 20

// Read returns the content of a file of at most 1 MiB. It reads UTF-8, or UTF-16 that has a byte order mark.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()

	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSize+1))
	if len(content) > maxSize {
		return "", fmt.Errorf("%s is over the limit of 1 MiB", path)
	}
	return string(content), err
}
