package table

import (
	"bytes"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/holdfast/holdfast/job"
)

var (
	errUnclosedArray  = errors.New("the file ends before the array's closing ]: it may be truncated")
	errTextAfterArray = errors.New("text follows the array's closing ]: remove it, or use --format jsonl for an array on each line")
)

// peekHead returns up to bufferSize bytes from the start of the file, without surrounding whitespace.
func peekHead(source *textSource) []byte {
	head, _ := source.newLineReader().buffer.Peek(bufferSize) // The first Reader.Next reports a read error.
	return bytes.TrimSpace(head)
}

// looksLikeJSON distinguishes JSON from a prompt that begins with a bracket, such as "[urgent] Reply".
func looksLikeJSON(source *textSource) bool {
	head := peekHead(source)
	if len(head) == 0 || head[0] != '{' && head[0] != '[' {
		return false
	}
	afterBracket := bytes.TrimSpace(head[1:])
	return len(afterBracket) == 0 || strings.IndexByte(`"{[`, afterBracket[0]) >= 0 || json.Valid(head)
}

// initJSON prepares r to read a JSON array or JSON Lines, and corrects r.format to the one that the file contains.
// If the first value is a Batch API request, the format becomes OpenAIBatch.
func (r *Reader) initJSON(source *textSource) error {
	startsWithBracket := bytes.HasPrefix(peekHead(source), []byte("["))
	lines := source.newLineReader()
	firstValue, firstLineErr := lines.readNonBlankLine()
	firstValue = bytes.Clone(firstValue)
	isFirstLineJSON := firstLineErr == nil && json.Valid(firstValue)
	_, secondLineErr := lines.readNonBlankLine()
	hasArrayOnEachLine := r.format == JSONL && isFirstLineJSON && !errors.Is(secondLineErr, io.EOF)

	switch {
	case startsWithBracket && !hasArrayOnEachLine:
		firstRow, _ := newArrayReader(source).readRow() // The first Reader.Next reports the error.
		firstValue = firstRow.Value
		r.readRow = newArrayReader(source).readRow
		if r.format == JSONL {
			r.format = JSON
		}
	case r.format == JSON && firstLineErr == nil && !isFirstLineJSON:
		return errors.New("the file is not a JSON array: put the rows between [ and ], or write one on each line")
	default:
		r.readRow = source.newLineReader().readJSONRow
		if r.format == JSON {
			r.format = JSONL
		}
	}

	if r.format == OpenAIBatch || isBatchAPIRequest(firstValue) {
		r.format = OpenAIBatch
		r.readRow = unwrapBatchAPIRequests(r.readRow)
	}
	return nil
}

// readJSONRow returns the next non-blank line as a JSON value.
func (l *lineReader) readJSONRow() (Row, error) {
	line, err := l.readNonBlankLine()
	if err != nil {
		return Row{}, err
	}
	return parseJSONRow(l.lineNumber, line), nil
}

// parseJSONRow returns a row with a compact copy of text, or with an Err if text is not valid JSON.
func parseJSONRow(line int, text []byte) Row {
	value := jsontext.Value(bytes.Clone(text))
	if err := value.Compact(jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false)); err != nil {
		return Row{Line: line, Err: fmt.Errorf("not valid JSON: %s", strings.TrimPrefix(err.Error(), "jsontext: "))}
	}
	return Row{Line: line, Value: value}
}

// arrayReader splits a JSON array into its elements. A JSON decoder would neither count lines nor limit an element's size.
type arrayReader struct {
	*lineReader
	// depth is 0 before the array's opening bracket, 1 directly inside the array, and higher inside an element.
	depth int
	// isClosed means that the array's closing bracket has been read.
	isClosed bool
	// element is the reused buffer for the current element.
	element []byte
}

func newArrayReader(source *textSource) *arrayReader {
	return &arrayReader{lineReader: source.newLineReader()}
}

// readRow returns the next element of the array.
func (a *arrayReader) readRow() (Row, error) {
	var isInString, isEscaped bool
	startLine := 0 // It stays zero until the first byte of the element.
	a.element = a.element[:0]
	for {
		character, err := a.buffer.ReadByte()
		if errors.Is(err, io.EOF) && !a.isClosed {
			return Row{}, wrapWithLine(a.lineNumber+1, errUnclosedArray)
		}
		if err != nil {
			return Row{}, err
		}
		if character == a.terminator {
			a.lineNumber++
		}

		switch {
		case isInString:
			isInString = isEscaped || character != '"'
			isEscaped = !isEscaped && character == '\\'
		case startLine == 0 && (character == ' ' || character == '\t' || character == '\r' || character == '\n'):
			continue
		case a.isClosed:
			return Row{}, wrapWithLine(a.lineNumber+1, errTextAfterArray)
		case a.depth == 0:
			a.depth = 1
			continue
		case a.depth == 1 && (character == ',' || character == ']'):
			a.isClosed = character == ']'
			if startLine == 0 {
				continue
			}
			if err := a.checkText(a.element); err != nil {
				return Row{}, wrapWithLine(startLine, err)
			}
			return parseJSONRow(startLine, a.element), nil
		case character == '"':
			isInString = true
		case character == '{' || character == '[':
			a.depth++
		case a.depth > 1 && (character == '}' || character == ']'):
			a.depth--
		}

		if startLine == 0 {
			startLine = a.lineNumber + 1
		}
		a.element = append(a.element, character)
		if len(a.element) > job.MaxBody+bufferSize {
			return Row{}, wrapWithLine(startLine, errTooLarge)
		}
	}
}
