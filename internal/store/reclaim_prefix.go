package store

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

const (
	// movesPerRemoval is how many records are worth moving so that one more is purged.
	movesPerRemoval = 3
	// minLookahead is how many records that must be kept a pass reads past, even if it expects no others behind them.
	minLookahead = 256
)

// prefixScan selects the prefix of the jobs stream to purge. The records in it that must be kept are first moved,
// by writing them again. The best prefix is the one that purges the most records for the fewest moves.
type prefixScan struct {
	// garbageSubjects and keptRecords list the records that have been read, in the order of the stream.
	garbageSubjects []string
	keptRecords     []recordPosition
	// selectedCount counts the garbage that is among the pass's generations, or is a tombstone.
	selectedCount int
	// otherCount counts the messages that are not records.
	otherCount     int
	tombstoneCount int
	// hasReachedEnd means that the whole stream has been read.
	hasReachedEnd bool
	best          prefix
}

// prefix is the first messages of a prefixScan, up to and including lastSequence.
type prefix struct {
	lastSequence                                        uint64
	garbageCount, keptCount, otherCount, tombstoneCount int
}

func (p prefix) getBenefit() int { return movesPerRemoval*p.garbageCount - p.keptCount }

type recordPosition struct {
	subject  string
	sequence uint64
}

func (scan *prefixScan) getPrefix(lastSequence uint64) prefix {
	return prefix{
		lastSequence:   lastSequence,
		garbageCount:   len(scan.garbageSubjects),
		keptCount:      len(scan.keptRecords),
		otherCount:     scan.otherCount,
		tombstoneCount: scan.tombstoneCount,
	}
}

func (scan *prefixScan) addGarbage(message *jetstream.RawStreamMsg) {
	scan.garbageSubjects = append(scan.garbageSubjects, strings.Clone(message.Subject))
	if current := scan.getPrefix(message.Sequence); current.getBenefit() > scan.best.getBenefit() {
		scan.best = current
	}
}

// canImprove reports whether a longer prefix may be better, if expectedCount selected records exist in total.
func (scan *prefixScan) canImprove(expectedCount int) bool {
	messagesAfterBest := scan.otherCount - scan.best.otherCount
	possibleBenefit := scan.getPrefix(0).getBenefit() + movesPerRemoval*(expectedCount-scan.selectedCount) - messagesAfterBest
	return possibleBenefit+minLookahead > scan.best.getBenefit()
}

// purgePrefix purges the best prefix of the jobs stream. isTruncated means that a longer one may have been possible.
func (p *reclaimPass) purgePrefix(ctx context.Context) (isTruncated bool, err error) {
	s := p.store
	summary, err := s.client.GetStreamSummary(ctx, s.names.jobsStream)
	if err != nil {
		return false, err
	}
	recordFilter := s.names.recordPrefix + ">"
	first, err := s.client.ReadDirect(ctx, s.names.jobsStream, jsapi.DirectRequest{StartSequence: 1, Filter: recordFilter, MaxMessages: 1})
	if len(first) == 0 {
		return false, err
	}

	scan, isTruncated, err := p.scanPrefix(ctx, first[0].Sequence-1)
	if err == nil && scan.best.lastSequence == 0 {
		return false, nil
	}
	if err == nil {
		err = s.moveRecords(ctx, scan.keptRecords[:scan.best.keptCount], scan.best.lastSequence)
	}
	if errors.Is(err, ErrFull) { // removing single records frees storage
		return false, nil
	}
	if err != nil {
		return false, err
	}

	if err := s.storePurgedPrefix(ctx, scan); err != nil {
		return false, err
	}

	// For a purge with a filter, the server loads every block that has a match, even after the last sequence.
	if scan.best.otherCount == 0 && first[0].Sequence <= summary.FirstSequence {
		recordFilter = ""
	}
	if err := s.client.PurgeUpTo(ctx, s.names.jobsStream, recordFilter, scan.best.lastSequence); err != nil {
		return false, err
	}
	for _, subject := range scan.garbageSubjects[:scan.best.garbageCount] {
		p.purgedSubjects[subject] = true
	}
	return isTruncated, nil
}

// storePurgedPrefix records that the best prefix of scan has no valid record any more.
func (s *Store) storePurgedPrefix(ctx context.Context, scan *prefixScan) error {
	_, err := s.UpdateArchiveState(ctx, func(state *ArchiveState) bool {
		state.PurgedJobsSequence = max(state.PurgedJobsSequence, scan.best.lastSequence)
		if scan.hasReachedEnd {
			state.TombstoneCount = scan.tombstoneCount
		}
		state.TombstoneCount = max(state.TombstoneCount-scan.best.tombstoneCount, 0)
		return true
	})
	return err
}

// scanPrefix reads the jobs stream after afterSequence for as long as the best prefix may improve.
func (p *reclaimPass) scanPrefix(ctx context.Context, afterSequence uint64) (scan *prefixScan, isTruncated bool, err error) {
	s := p.store
	scan = &prefixScan{}
	for pageSize := 2 * minLookahead; scan.canImprove(len(p.generations) + p.state.TombstoneCount); pageSize = maxResultsPerPage {
		if len(scan.garbageSubjects) > 2*maxResultsPerReclaim {
			return scan, true, nil
		}
		messages, err := s.client.ReadPage(ctx, s.names.jobsStream, afterSequence, pageSize)
		if len(messages) == 0 {
			scan.hasReachedEnd = true
			return scan, false, err
		}
		if err := p.classifyMessages(ctx, scan, messages); err != nil {
			return nil, false, err
		}
		afterSequence = messages[len(messages)-1].Sequence
	}
	return scan, false, nil
}

// classifyMessages adds messages to scan, after it has done what remains to be done for the terminal records among them.
func (p *reclaimPass) classifyMessages(ctx context.Context, scan *prefixScan, messages []*jetstream.RawStreamMsg) error {
	s := p.store
	now := getWallTime()
	var unarchived []*Ending
	for _, message := range messages {
		if !strings.HasPrefix(message.Subject, s.names.recordPrefix) {
			scan.otherCount++
			continue
		}
		if isTombstone(message) {
			scan.tombstoneCount++
			scan.selectedCount++
		}
		if message.Sequence <= p.state.PurgedJobsSequence {
			scan.addGarbage(message)
			continue
		}
		if p.isSelected(message) {
			scan.selectedCount++
			scan.addGarbage(message)
			continue
		}

		var terminal *StoredRecord
		isOld := message.Sequence <= p.LastJobsSequence
		if isOld {
			terminal = s.decodeTerminalRecord(message, time.Time{})
		}
		isFinal := terminal != nil && terminal.phase == phaseEnded
		if terminal != nil && (!isFinal || terminal.Delivery) {
			if err := s.FinalizeJob(ctx, terminal); err != nil {
				return err
			}
		}

		switch {
		case isOld && isTombstone(message), isFinal && terminal.IsExpired(now):
			scan.addGarbage(message)
		case isFinal && p.ArchiveRecords != nil:
			unarchived = append(unarchived, &Ending{StoredRecord: *terminal, Status: EndingCurrent})
			scan.addGarbage(message)
		default:
			scan.keptRecords = append(scan.keptRecords, recordPosition{subject: strings.Clone(message.Subject), sequence: message.Sequence})
		}
	}

	if unarchived == nil {
		return nil
	}
	return p.ArchiveRecords(ctx, unarchived)
}

// moveRecords writes again, unchanged, each of the records at positions whose subject has no message after lastSequence.
func (s *Store) moveRecords(ctx context.Context, positions []recordPosition, lastSequence uint64) error {
	for chunk := range slices.Chunk(positions, jsapi.MaxMessagesPerRead) {
		subjects := make([]string, len(chunk))
		for i, position := range chunk {
			subjects[i] = position.subject
		}
		currentBySubject, err := s.client.ReadLastMessages(ctx, s.names.jobsStream, subjects)
		if err != nil {
			return err
		}

		var writes []*write
		for _, position := range chunk {
			current := currentBySubject[position.subject]
			if current == nil || current.Sequence != position.sequence { // a stale replica may have answered either read
				current, err = s.client.GetLastMessage(ctx, s.names.jobsStream, position.subject)
			}
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			if current != nil && current.Sequence <= lastSequence {
				message := jsapi.Message{Subject: current.Subject, Data: current.Data, IsConditional: true, ExpectedSequence: current.Sequence}
				writes = append(writes, newPlainWrite(ctx, recordWrite, message))
			}
		}

		// A write that supersedes a move has a later sequence than every message that was read before it.
		for _, err := range s.sendAndWait(ctx, writes...) {
			if err != nil && !errors.Is(err, ErrSuperseded) {
				return err
			}
		}
	}
	return nil
}
