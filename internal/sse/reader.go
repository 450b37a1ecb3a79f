// Package sse reads and writes server-sent events.
package sse

import (
	"bufio"
	"bytes"
	"io"
	"iter"
)

// ErrTooLong means that an event exceeds the size limit of ReadData.
var ErrTooLong = bufio.ErrTooLong

// ReadData yields the data of each event in source. The data is valid until the next event is read.
// After an error, or an event of more than maxBytes, it yields that error and stops. An unterminated last event is yielded
// only if its last line is complete.
func ReadData(source io.Reader, maxBytes int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(source)
		scanner.Buffer(nil, maxBytes)
		scanner.Split(scanCompleteLines)

		var data []byte
		for scanner.Scan() {
			line := scanner.Bytes()
			value, isData := bytes.CutPrefix(line, []byte("data:"))
			switch {
			case isData && len(data)+len(value) > maxBytes:
				yield(nil, ErrTooLong)
				return
			case isData:
				data = append(data, bytes.TrimPrefix(value, []byte(" "))...)
				data = append(data, '\n')
			case len(line) == 0 && len(data) > 0:
				if !yield(data[:len(data)-1], nil) {
					return
				}
				data = data[:0]
			}
		}

		if err := scanner.Err(); err != nil {
			yield(nil, err)
		} else if len(data) > 0 {
			yield(data[:len(data)-1], nil)
		}
	}
}

// scanCompleteLines is bufio.ScanLines without the last line if that has no line break, because it may be truncated.
func scanCompleteLines(data []byte, _ bool) (advance int, line []byte, err error) {
	return bufio.ScanLines(data, false)
}
