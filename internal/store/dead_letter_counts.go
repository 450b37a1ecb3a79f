package store

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/job"
)

// The indexes of the subject tokens that form a DeadLetterKind, and their number.
const (
	pipelineTokenIndex = iota
	errorTypeTokenIndex
	componentTokenIndex
	kindTokenCount
)

// CountDeadLetters counts the dead letters of each kind.
func (s *Store) CountDeadLetters(ctx context.Context) (map[DeadLetterKind]int, error) {
	counts := map[DeadLetterKind]int{}
	summary, err := s.client.GetStreamSummary(ctx, s.names.deadLetterStream)
	if err != nil || summary.MessageCount == 0 {
		return counts, err
	}
	return counts, s.countByKind(ctx, nil, summary.MessageCount, counts)
}

// countByKind adds to counts the totalCount dead letters whose subjects begin with tokens. Listing subjects costs far more than
// counting them. So if there are many, it counts each known value of the next token, and lists only if those counts fall short.
func (s *Store) countByKind(ctx context.Context, tokens []string, totalCount int, counts map[DeadLetterKind]int) error {
	if len(tokens) == kindTokenCount {
		counts[parseDeadLetterKind(tokens)] += totalCount
		return nil
	}

	if totalCount > jsapi.MaxSubjectsToList {
		countsByToken, isComplete, err := s.countByNextToken(ctx, tokens, totalCount)
		if err != nil {
			return err
		}
		if isComplete {
			for nextToken, count := range countsByToken {
				if err := s.countByKind(ctx, append(slices.Clone(tokens), nextToken), count, counts); err != nil {
					return err
				}
			}
			return nil
		}
	}

	subjects, err := s.client.ListSubjects(ctx, s.names.deadLetterStream, s.joinDeadLetterFilter(tokens))
	for subject := range subjects {
		subjectTokens := strings.Split(strings.TrimPrefix(subject, s.names.deadLetterPrefix), ".")
		if len(subjectTokens) > kindTokenCount {
			counts[parseDeadLetterKind(subjectTokens)]++
		}
	}
	return err
}

// countByNextToken counts the dead letters whose subjects begin with tokens, by each known value of the next token. isComplete
// is false if some have another value, which is when the counts add up to less than totalCount and less than a new total.
func (s *Store) countByNextToken(
	ctx context.Context, tokens []string, totalCount int,
) (countsByToken map[string]int, isComplete bool, err error) {
	knownValues, err := s.listKnownTokenValues(ctx, len(tokens))
	if err != nil {
		return nil, false, err
	}
	countWithToken := func(nextToken string) (int, error) {
		filter := s.joinDeadLetterFilter(append(slices.Clone(tokens), nextToken))
		count, _, err := s.client.CountMessages(ctx, s.names.deadLetterStream, filter, 0)
		return count, err
	}

	countsByToken = map[string]int{}
	sum := 0
	for _, value := range append(knownValues, "") {
		nextToken := jsapi.EscapeToken(value)
		count, err := countWithToken(nextToken)
		if err != nil {
			return nil, false, err
		}
		if count > 0 {
			countsByToken[nextToken] = count
			sum += count
		}
		if sum >= totalCount {
			return countsByToken, true, nil
		}
	}

	// A concurrent replay may have deleted dead letters since totalCount was read.
	currentTotal, err := countWithToken("*")
	return countsByToken, sum >= currentTotal, err
}

// listKnownTokenValues returns the unescaped values that are expected at tokenIndex of a dead letter's subject.
func (s *Store) listKnownTokenValues(ctx context.Context, tokenIndex int) (values []string, err error) {
	switch tokenIndex {
	case pipelineTokenIndex:
		return s.Pipelines().ListNames(ctx)
	case errorTypeTokenIndex:
		for _, errorType := range job.ErrorTypes() {
			values = append(values, string(errorType))
		}
		return values, nil
	default:
		return s.Breakers().ListNames(ctx)
	}
}

// joinDeadLetterFilter returns the filter that matches the dead letters whose subjects begin with tokens.
func (s *Store) joinDeadLetterFilter(tokens []string) string {
	return s.names.deadLetterPrefix + strings.Join(append(slices.Clone(tokens), ">"), ".")
}

func parseDeadLetterKind(tokens []string) DeadLetterKind {
	return DeadLetterKind{
		Pipeline:  jsapi.UnescapeToken(tokens[pipelineTokenIndex]),
		Error:     job.ErrorType(jsapi.UnescapeToken(tokens[errorTypeTokenIndex])),
		Component: jsapi.UnescapeToken(tokens[componentTokenIndex]),
	}
}
