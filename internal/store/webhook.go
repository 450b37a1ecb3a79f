package store

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/internal/store/jsapi"
	"github.com/holdfast/holdfast/internal/store/queue"
	"github.com/holdfast/holdfast/internal/store/records"
	"github.com/holdfast/holdfast/job"
)

// hasWebhook reports whether pipeline has a webhook. It reads the Pipelines table only if this store did not register pipeline.
func (s *Store) hasWebhook(ctx context.Context, pipeline string) (bool, error) {
	if hasWebhook, ok := s.hasWebhookByPipeline.Load(pipeline); ok {
		return hasWebhook == true, nil
	}
	row, err := s.Pipelines().Get(ctx, pipeline)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return row.Value.Webhook, err
}

// getWebhookJobID returns the id of the job that delivers the result of rec. It is the same in every process.
func getWebhookJobID(rec *record.Record) string {
	return "webhook_" + queue.ShortDigest(rec.ID) + jsapi.FormatToken(rec.DispatchToken)
}

// ensureWebhookJob stores the job that delivers the result of rec to its pipeline's webhook, unless it has been stored before.
func (s *Store) ensureWebhookJob(ctx context.Context, rec *StoredRecord) error {
	if !rec.HasWebhook || !rec.hasResult {
		return nil
	}

	// The webhook job may already have been reclaimed, but only if the archiver has passed the result.
	verifiedAt := rec.VerifiedAt
	if !rec.isOwnEnding || !s.isRecent(verifiedAt) {
		verifiedAt = getWallTime()
		state, err := s.GetArchiveState(ctx)
		if err != nil || rec.resultSequence <= state.FollowedSequence {
			return err
		}
	}

	if err := s.FetchOutputs(ctx, &rec.Record); err != nil && !errors.Is(err, ErrBodyLost) {
		return err
	}
	input, err := records.EncodeResult(&rec.Record)
	if err != nil {
		return err
	}
	request := job.Request{Pipeline: job.DeliveryPipeline(rec.Pipeline), ID: getWebhookJobID(&rec.Record), Input: input, TraceParent: rec.Trace}
	webhookJob := &StoredRecord{Record: record.New(request, time.Now()), VerifiedAt: verifiedAt}
	webhookJob.Delivery = true

	err = s.Commit(ctx, Change{Record: webhookJob, EnqueueStage: StageNew})
	if errors.Is(err, ErrSuperseded) {
		return nil
	}
	return err
}
