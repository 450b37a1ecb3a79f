package store

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// A result message is published to a private subject. The stream stores it under the public subject, and only then
// republishes it there. Subscribers would otherwise also receive the results that the stream rejects.

const (
	// generationHeader holds the generation that the result ends, in base 36.
	generationHeader = "Holdfast-Generation"
	// privateHeader holds the result's private part, or '@' and the name of an object that holds it.
	privateHeader = "Holdfast-Private"
	// maxPrivateHeaderBytes is well within the server's limit of 64 KiB on the headers of a message.
	maxPrivateHeaderBytes = 16 << 10
	// otherHeaderBytes is the part of the server's payload limit that is left for the other headers of a result message.
	otherHeaderBytes = 512
)

// The indexes of the two headers in jsapi.Message.Fields.
const (
	generationFieldIndex = iota
	privateFieldIndex
)

var dottedNamePattern = regexp.MustCompile(`^[\w:-]+(\.[\w:-]+)*$`)

// getResultSubject returns the public subject of a job's result message. It does not escape a valid pipeline name,
// so that subscribers can use the configured name. Only an undecodable message can have an invalid one.
func (s *Store) getResultSubject(pipeline, id string) string {
	escapedPipeline := jsapi.EscapeToken(pipeline)
	if escapedPipeline != pipeline && !dottedNamePattern.MatchString(pipeline) {
		pipeline = escapedPipeline
	}
	return s.names.resultPrefix + pipeline + "." + jsapi.EscapeToken(id)
}

// getResultFilter returns the filter that matches the result messages of pipeline.
func (s *Store) getResultFilter(pipeline string) string {
	subject := s.getResultSubject(pipeline, "")
	return strings.TrimSuffix(subject, jsapi.LastToken(subject)) + "*"
}

func getResultID(subject string) string { return jsapi.UnescapeToken(jsapi.LastToken(subject)) }

// getResultGeneration returns zero for a message that ends no generation.
func getResultGeneration(header nats.Header) uint64 {
	generation, _ := strconv.ParseUint(header.Get(generationHeader), 36, 64)
	return generation
}

// encodeResult returns the result message of the terminal record rec, whose large bodies are in the Object Store.
// If the outputs exceed the server's payload limit, it moves all of them there, and omits them from the message.
func (s *Store) encodeResult(ctx context.Context, rec *record.Record) (message jsapi.Message, err error) {
	if err := s.FetchOutputs(ctx, rec); err != nil && !errors.Is(err, ErrBodyLost) {
		return message, err
	}
	private, err := s.encodePrivateHeader(ctx, rec)
	if err != nil {
		return message, err
	}
	message.Data, err = records.EncodeResult(rec)

	if err != nil || len(message.Data)+len(private)+otherHeaderBytes > s.client.MaxPayload() {
		if err := s.storeBodiesAbove(ctx, rec.ID, rec.Bodies()[1:], 0); err != nil {
			return message, err
		}
		private, err = s.encodePrivateHeader(ctx, rec)
		if err != nil {
			return message, err
		}
		message.Data, err = records.EncodeResultWithoutOutputs(rec)
	}

	message.Fields[generationFieldIndex] = jsapi.HeaderField{Key: generationHeader, Value: jsapi.FormatToken(rec.Generation)}
	message.Fields[privateFieldIndex] = jsapi.HeaderField{Key: privateHeader, Value: private}
	return message, err
}

func (s *Store) encodePrivateHeader(ctx context.Context, rec *record.Record) (string, error) {
	private, err := records.EncodePrivate(rec)
	if err != nil || len(private) <= min(maxPrivateHeaderBytes, s.client.MaxPayload()/8) {
		return string(private), err
	}

	name, err := s.putObject(ctx, rec.ID, private)
	return "@" + name, err
}

// readPrivatePart returns the private part of a result message.
func (s *Store) readPrivatePart(ctx context.Context, header nats.Header) (private []byte, err error) {
	value := header.Get(privateHeader)
	objectName, isInObject := strings.CutPrefix(value, "@")
	if !isInObject {
		return []byte(value), nil
	}

	private, err = s.fetchObject(ctx, objectName)
	if errors.Is(err, ErrBodyLost) { // decoding reports it
		return nil, nil
	}
	return private, err
}

// applyResult updates rec, which was read from the jobs stream, with the last message on its result subject.
func (s *Store) applyResult(ctx context.Context, rec *StoredRecord, message *jetstream.RawStreamMsg) error {
	rec.resultSequence = message.Sequence
	if getResultGeneration(message.Header) != rec.generation {
		return nil
	}

	private, err := s.readPrivatePart(ctx, message.Header)
	if err != nil {
		return err
	}
	terminal, err := records.DecodeResult(private, message.Data)
	if err != nil {
		terminal = replaceCorruptResult(rec.Record, err, message.Time)
	}
	rec.setTerminalState(terminal)
	return nil
}

// replaceCorruptResult returns a dead job in place of a result that could not be decoded, so that the job can be replayed.
func replaceCorruptResult(rec record.Record, cause error, storedAt time.Time) record.Record {
	rec.AwaitsResult = false
	rec.MarkDead(job.Error{Type: job.Rejected, Message: job.TruncateString(cause.Error(), job.MaxReason)}, storedAt)
	return rec
}

// setTerminalState replaces r.Record, which was read from the jobs stream, with terminal, which was decoded from its result.
// It drops the large outputs, so that many jobs can be in memory together.
func (r *StoredRecord) setTerminalState(terminal record.Record) {
	terminal.Input = r.Input
	terminal.UnknownBodies = r.UnknownBodies
	terminal.AdoptLaterProgress(&r.Record)
	dropLargeOutputs(&terminal)

	r.Record = terminal
	r.hasResult = true
	r.markStored()
}

// SubscribeToResult calls onResult after each result message of the job of rec, until unsubscribe is called.
// The argument of onResult is the job's terminal state, or nil if the caller must read it.
func (s *Store) SubscribeToResult(rec *StoredRecord, onResult func(*StoredRecord)) (unsubscribe func(), err error) {
	unfinished := *rec
	subscription, err := s.client.Conn().Subscribe(s.getResultSubject(rec.Pipeline, rec.ID), func(message *nats.Msg) {
		ended := unfinished
		sequence, _ := strconv.ParseUint(message.Header.Get(jetstream.SequenceHeader), 10, 64)
		stored := &jetstream.RawStreamMsg{Sequence: sequence, Header: message.Header, Data: message.Data, Time: time.Now()}
		if err := s.applyResult(s.client.Context(), &ended, stored); err == nil && ended.hasResult {
			onResult(&ended)
		} else {
			onResult(nil)
		}
	})
	return func() { _ = subscription.Unsubscribe() }, err
}

// SubscribeToResults calls onResult for the result message of every job, until ctx ends.
func (s *Store) SubscribeToResults(ctx context.Context, onResult func(id string, state job.State)) error {
	return s.client.Subscribe(ctx, s.names.resultPrefix+">", func(message *nats.Msg) {
		onResult(getResultID(message.Subject), job.State(gjson.GetBytes(message.Data, "state").Str))
	})
}

// GetLastResultSequence returns the sequence of the latest result that was ever written.
func (s *Store) GetLastResultSequence(ctx context.Context) (uint64, error) {
	summary, err := s.client.GetStreamSummary(ctx, s.names.resultsStream)
	return summary.LastSequence, err
}
