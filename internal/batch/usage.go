package batch

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// RowUsage is what the latest run of one row's job consumed. client.RowUsage documents the fields.
type RowUsage struct {
	Input   json.RawMessage
	Usage   job.Usage
	CostUSD float64
}

// maxMeasuredRows bounds the result of MeasureUsage.
const maxMeasuredRows = 1000

// errEnoughRows ends the read of the manifest at maxMeasuredRows.
var errEnoughRows = errors.New("enough rows were measured")

// MeasureUsage returns the usage of up to maxMeasuredRows distinct rows that became done or dead under the version of plan.
// It omits the rows that consumed nothing. For a batch that does not exist, it returns nil and no error.
func (m *Manager) MeasureUsage(ctx context.Context, name string, plan []job.StepPlan) ([]RowUsage, error) {
	b, err := m.getBatch(ctx, name)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	planVersion := job.PlanVersion(plan)
	var measured []RowUsage
	measuredIDs := map[string]bool{}
	err = m.readManifest(ctx, b, func(rows []manifestRow) error {
		records, err := m.getRecords(ctx, name, rows)
		if err != nil {
			return err
		}
		for i, rec := range records {
			if rec == nil || rec.PlanVersion != planVersion || rec.State != job.Done && rec.State != job.Dead || measuredIDs[rec.ID] {
				continue
			}
			row := measureLatestRun(rec)
			if row.Usage == (job.Usage{}) && row.CostUSD == 0 {
				continue
			}
			row.Input = rows[i].Input
			measuredIDs[rec.ID] = true
			measured = append(measured, row)
			if len(measured) == maxMeasuredRows {
				return errEnoughRows
			}
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnoughRows) {
		return nil, err
	}
	return measured, nil
}

// measureLatestRun returns the usage and cost of the calls since the latest replay of rec. The totals in rec span all
// of its runs, so they apply only to a job that was never replayed.
func measureLatestRun(rec *store.StoredRecord) (row RowUsage) {
	if rec.Replays == 0 {
		row.Usage = rec.Usage
		if rec.Cost != nil {
			row.CostUSD = rec.Cost.Total
		}
		return row
	}

	for _, event := range slices.Backward(rec.History) {
		if event.Kind == job.EventReplay {
			break
		}
		row.Usage = row.Usage.Plus(event.Usage)
		if event.CostUSD != nil {
			row.CostUSD += *event.CostUSD
		}
	}
	return row
}
