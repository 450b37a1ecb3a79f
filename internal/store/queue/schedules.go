package queue

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/store/jsapi"
)

// The headers of JetStream's message schedules.
const (
	scheduleHeader       = "Nats-Schedule"
	scheduleTargetHeader = "Nats-Schedule-Target"
	schedulerHeader      = "Nats-Scheduler"
	scheduleNextHeader   = "Nats-Schedule-Next"
)

func getUnixMinute(t time.Time) int64 { return t.Unix() / 60 }

func formatMinute(t time.Time) string { return strconv.FormatInt(getUnixMinute(t), 10) }

// FireOverdueSchedules fires the remaining schedules that were due from the minute of since until before the minute of until.
// The server never fires a schedule again if its storage was full at the due time. A zero since selects all earlier schedules.
func (s *Stream) FireOverdueSchedules(ctx context.Context, since, until time.Time) error {
	filters := []string{s.SchedulePrefix + ">"}
	if until.Sub(since) < time.Hour {
		filters = nil
		for t := since; getUnixMinute(t) < getUnixMinute(until); t = t.Add(time.Minute) {
			filters = append(filters, s.SchedulePrefix+"*.*."+formatMinute(t)+".>")
		}
	}

	for _, filter := range filters {
		subjects, err := s.Client.ListSubjects(ctx, s.Name, filter)
		if err != nil {
			return err
		}
		for subject := range subjects {
			tokens := strings.Split(strings.TrimPrefix(subject, s.SchedulePrefix), ".")
			dueMinute, err := strconv.ParseInt(tokens[min(len(tokens)-1, 2)], 10, 64)
			if err != nil || dueMinute >= getUnixMinute(until) {
				continue
			}
			if err := s.fireSchedule(ctx, subject); err != nil && !errors.Is(err, jsapi.ErrNotFound) {
				return err
			}
		}
	}
	return nil
}

// fireSchedule publishes the dispatch message of a schedule, with headers that make the server delete the schedule.
func (s *Stream) fireSchedule(ctx context.Context, scheduleSubject string) error {
	schedule, err := s.Client.GetLastMessage(ctx, s.Name, scheduleSubject)
	if err != nil {
		return err
	}

	_, err = s.Client.Publish(ctx, &jsapi.Message{
		Subject:       schedule.Header.Get(scheduleTargetHeader),
		Data:          schedule.Data,
		Header:        nats.Header{schedulerHeader: {scheduleSubject}, scheduleNextHeader: {"purge"}},
		IsConditional: true, // if several workers find the schedule, only one fires it
	})
	if jsapi.IsConflict(err) || jsapi.HasCode(err, jsapi.CodeWriteInFlight) {
		return nil
	}
	return err
}
