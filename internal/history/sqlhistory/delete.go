package sqlhistory

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/history"
	"github.com/holdfast/holdfast/job"
)

// A long deletion is a series of transactions, so that other writes run between them. The size of the rows is unknown,
// so the first deletes minDeleteStepRows, and the number doubles while a transaction takes less than deleteStepDuration.
const (
	minDeleteStepRows  = 64
	maxDeleteStepRows  = 4096
	deleteStepDuration = 100 * time.Millisecond
)

// DeleteJobs implements history.Service.
func (a *archive) DeleteJobs(ctx context.Context, jobs []history.Ending) error {
	for chunk := range slices.Chunk(jobs, maxIDsPerQuery) {
		err := a.runTransaction(ctx, func(tx transaction) error {
			statement, err := tx.PrepareContext(ctx, a.dialect.rewriteQuery("DELETE FROM "+a.jobsTable+" WHERE id = ? AND ended_at <= ?"))
			if err != nil {
				return err
			}
			defer statement.Close()
			for _, ending := range chunk {
				if _, err := statement.ExecContext(ctx, escapeText(ending.ID), a.dialect.encodeTime(ending.EndedAt)); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// DeleteBatch implements history.Service.
func (a *archive) DeleteBatch(ctx context.Context, batchKey string) error {
	var conditions conditionList
	conditions.addCondition("batch_name = ?", escapeText(job.BatchName(batchKey)))
	conditions.addCondition("batch_key = ?", escapeText(batchKey))
	deletedCount, err := a.deleteInSteps(ctx, conditions, "state, created_at", math.MaxInt)
	if err != nil && deletedCount > 0 && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", history.ErrPartlyDeleted, err)
	}
	return err
}

// DeleteExpired implements history.Archive.
func (a *archive) DeleteExpired(ctx context.Context, limit int) (int, error) {
	var conditions conditionList
	conditions.addCondition("expires_at <= ?", a.dialect.encodeTime(time.Now()))
	return a.deleteInSteps(ctx, conditions, "expires_at", limit)
}

// deleteInSteps deletes up to limit rows that match conditions. It returns how many it deleted, also with an error.
// order is that of the index for conditions, which makes PostgreSQL use it.
func (a *archive) deleteInSteps(ctx context.Context, conditions conditionList, order string, limit int) (deletedCount int, err error) {
	stepRows := minDeleteStepRows
	for deletedCount < limit {
		stepRows = min(stepRows, limit-deletedCount)
		statement := a.dialect.formatLimitedDelete(a.jobsTable, conditions.String(), order, stepRows)
		startTime := time.Now()
		var rowCount int
		err := a.runTransaction(ctx, func(tx transaction) (err error) {
			rowCount, err = a.database.execStatement(ctx, tx, statement, conditions.arguments...)
			return err
		})
		if err != nil {
			return deletedCount, err
		}

		deletedCount += rowCount
		if rowCount < stepRows {
			break
		}
		if time.Since(startTime) < deleteStepDuration {
			stepRows = min(2*stepRows, maxDeleteStepRows)
		}
	}
	return deletedCount, nil
}
