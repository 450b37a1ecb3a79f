package store

import (
	"context"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
)

// subjectCounter counts the messages of the jobs stream under a subject prefix, by key. A key is the first tokens
// after the prefix. If there are few subjects, it lists them in one request. Otherwise each count is a request.
type subjectCounter struct {
	store  *Store
	prefix string
	// suffixesByKey holds the tokens that follow the key in each subject. It is nil if the subjects were not listed.
	suffixesByKey map[string][]string
}

// newSubjectCounter returns a counter whose keys have keyTokenCount tokens. It does not list subjects
// if queues all belong to one pipeline, because the subjects of other pipelines would only add work.
func (s *Store) newSubjectCounter(ctx context.Context, prefix string, queues []Queue, keyTokenCount int) (subjectCounter, error) {
	counter := subjectCounter{store: s, prefix: prefix}
	hasSeveralPipelines := slices.ContainsFunc(queues, func(jobQueue Queue) bool { return jobQueue.Pipeline != queues[0].Pipeline })
	if !hasSeveralPipelines {
		return counter, nil
	}
	messageCount, _, err := s.client.CountMessages(ctx, s.names.jobsStream, prefix+">", 0)
	if err != nil || messageCount > jsapi.MaxSubjectsToList+10*len(queues) {
		return counter, err
	}

	counter.suffixesByKey = map[string][]string{}
	if messageCount == 0 {
		return counter, nil
	}
	subjects, err := s.client.ListSubjects(ctx, s.names.jobsStream, prefix+">")
	for subject := range subjects {
		tokens := strings.SplitN(subject[len(prefix):], ".", keyTokenCount+1)
		if len(tokens) > keyTokenCount {
			key := strings.Join(tokens[:keyTokenCount], ".")
			counter.suffixesByKey[key] = append(counter.suffixesByKey[key], tokens[keyTokenCount])
		}
	}
	return counter, err
}

func (c subjectCounter) countMessages(ctx context.Context, key string) (int, error) {
	if c.suffixesByKey != nil {
		return len(c.suffixesByKey[key]), nil
	}
	messageCount, _, err := c.store.client.CountMessages(ctx, c.store.names.jobsStream, c.prefix+key+".>", 0)
	return messageCount, err
}

// countScheduledJobs counts the entries in the schedules of the class with classKey. c.prefix must be the schedule prefix.
func (c subjectCounter) countScheduledJobs(ctx context.Context, classKey string) (jobCount int, err error) {
	if c.suffixesByKey == nil {
		jobCount, _, err = c.store.queues.CountJobs(ctx, c.prefix+classKey+".*", 0)
		return jobCount, err
	}
	for _, suffix := range c.suffixesByKey[classKey] {
		jobCount += queue.ParseJobCount(suffix)
	}
	return jobCount, nil
}
