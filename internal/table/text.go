package table

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/job"
)

const (
	bufferSize    = 64 << 10
	byteOrderMark = "\uFEFF"
)

var errEncoding = errors.New("the bytes are not valid text: save the file as UTF-8, or name its encoding, " +
	"as in --encoding windows-1252 or --encoding utf-16le")

var errNUL = errors.New("the text contains a NUL character (U+0000): remove it")

// textSource is a file that can be decoded to UTF-8 from its start any number of times.
type textSource struct {
	file io.ReaderAt
	// magic is the first magicSize bytes of the file, padded with zeros.
	magic   []byte
	decoder transform.Transformer
	// isTranscoded means that the file is not UTF-8. A decoder replaces invalid bytes with U+FFFD, so in a transcoded
	// file that character is an error.
	isTranscoded bool
}

func newTextSource(file io.ReaderAt, encodingLabel string) (*textSource, error) {
	magic := make([]byte, magicSize)
	if _, err := file.ReadAt(magic, 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	// A UTF-16 byte order mark starts with 0xfe or 0xff.
	s := &textSource{file: file, magic: magic, decoder: transform.Nop, isTranscoded: magic[0] >= 0xfe}
	if encodingLabel == "" {
		return s, nil
	}

	encoding, err := htmlindex.Get(encodingLabel)
	if err != nil {
		return nil, fmt.Errorf("unknown --encoding %q: use a name such as utf-8, windows-1252 or shift_jis", encodingLabel)
	}
	if encoding != unicode.UTF8 {
		s.decoder = encoding.NewDecoder()
		s.isTranscoded = true
	}
	return s, nil
}

// newLineReader returns a reader at the start of the file. The readers share s.decoder, so earlier ones become invalid.
func (s *textSource) newLineReader() *lineReader {
	text := transform.NewReader(io.NewSectionReader(s.file, 0, math.MaxInt64), unicode.BOMOverride(s.decoder))
	buffer := bufio.NewReaderSize(text, bufferSize)
	head, _ := buffer.Peek(bufferSize) // The first readLine reports a read error.
	return &lineReader{textSource: s, buffer: buffer, terminator: detectLineTerminator(head)}
}

// detectLineTerminator returns CR if the first line of head ends with CR alone, and LF otherwise.
// Excel for Mac ends rows with CR alone, although a quoted cell may still contain LF.
func detectLineTerminator(head []byte) byte {
	index := bytes.IndexAny(head, "\r\n")
	if index >= 0 && head[index] == '\r' && !bytes.HasPrefix(bytes.TrimLeft(head[index:], "\r"), []byte("\n")) {
		return '\r'
	}
	return '\n'
}

// checkText returns errEncoding or errNUL unless line is valid text.
func (s *textSource) checkText(line []byte) error {
	switch {
	case !utf8.Valid(line), s.isTranscoded && bytes.Contains(line, []byte("\uFFFD")):
		return errEncoding
	case bytes.IndexByte(line, 0) < 0:
		return nil
	case 3*bytes.Count(line, []byte{0}) >= len(line):
		return errEncoding // UTF-16 with no byte order mark has a NUL beside each ASCII character.
	}
	return errNUL
}

// lineReader reads lines of valid text. It refuses a line that is much longer than job.MaxBody.
type lineReader struct {
	*textSource
	buffer     *bufio.Reader
	terminator byte
	// lineNumber is the number of the line that was read last, or zero.
	lineNumber int
	// longLine is the reused storage for a line that does not fit in buffer.
	longLine []byte
}

// readLine returns the next line without its terminator. The result is valid until the next call.
func (l *lineReader) readLine() ([]byte, error) {
	line, err := l.buffer.ReadSlice(l.terminator)
	if errors.Is(err, bufio.ErrBufferFull) {
		l.longLine = append(l.longLine[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			if len(l.longLine) > job.MaxBody {
				return nil, wrapWithLine(l.lineNumber+1, errTooLarge)
			}
			line, err = l.buffer.ReadSlice(l.terminator)
			l.longLine = append(l.longLine, line...)
		}
		line = l.longLine
	}
	if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return nil, err
	}

	l.lineNumber++
	if err := l.checkText(line); err != nil {
		return nil, wrapWithLine(l.lineNumber, err)
	}
	// Concatenated files keep their byte order marks, and DOS tools end a file with Ctrl-Z.
	line = bytes.TrimPrefix(bytes.TrimPrefix(line, []byte("\n")), []byte(byteOrderMark))
	return bytes.TrimRight(line, "\r\n\x1a"), nil
}

func (l *lineReader) readNonBlankLine() ([]byte, error) {
	for {
		line, err := l.readLine()
		if err != nil || !isBlank(line) {
			return line, err
		}
	}
}

// readTextRow returns the next non-blank line as a JSON string.
func (l *lineReader) readTextRow() (Row, error) {
	line, err := l.readNonBlankLine()
	if err != nil {
		return Row{}, err
	}
	return Row{Line: l.lineNumber, Value: jsonx.String(string(bytes.TrimRight(line, " \t")))}, nil
}

func isBlank(text []byte) bool { return len(bytes.TrimSpace(text)) == 0 }
