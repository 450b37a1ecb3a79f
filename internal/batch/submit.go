package batch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"time"

	"github.com/nats-io/nuid"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// Spec holds the settings of one submit. client.BatchSpec documents the fields.
type Spec struct {
	Name, Pipeline string
	BudgetUSD      float64
	Layout         json.RawMessage
	Sample         bool
	Exclusive      bool
	WholeRequests  bool
	User           string
	IgnoreFailures bool
}

// Receipt counts the rows of one submit. client.Receipt documents the fields.
type Receipt struct {
	Rows  int
	New   int
	Rerun int
	Kept  int
}

var validName = regexp.MustCompile(`^\w[\w.-]{0,63}$`)

// submission is the state of one call of Submit.
type submission struct {
	*Manager
	spec Spec
	// batch is the stored state at the start of the submit, so batch.Manifest names the previous manifest, if any.
	batch store.Batch
	// isNewBatch means that this submit created the batch, so none of its jobs existed before.
	isNewBatch bool
	// startedAt precedes the creation of the batch.
	startedAt   time.Time
	planVersion string
	// manifestName names the manifest that this submit writes.
	manifestName string
	// startSequence is the last sequence of the jobs stream before this submit stored any job.
	startSequence uint64

	receipt Receipt
	// digests has one element for each submitted row.
	digests []jobDigest
	// submittedDigests identifies the removed rows. It stays empty if the batch has no previous manifest.
	submittedDigests digestSet
	// leavesStaleEntries means that dispatch messages up to startSequence may list cancelled jobs.
	leavesStaleEntries bool
}

// Submit makes rows the rows of a batch. It stores their jobs and a new manifest, cancels the removed rows, and then
// switches the batch to the new manifest. Repeating an interrupted submit completes it.
// progress, which may be nil, receives the number of rows stored so far. The receipt is valid after an error too.
func (m *Manager) Submit(ctx context.Context, spec Spec, rows iter.Seq2[job.Row, error], progress func(int)) (Receipt, error) {
	s, err := m.beginSubmission(ctx, spec)
	if err != nil {
		return Receipt{}, err
	}
	if err := s.storeRows(ctx, rows, progress); err != nil {
		return s.receipt, err
	}
	if err := s.cancelRemovedRows(ctx); err != nil {
		return s.receipt, err
	}
	if err := s.commitManifest(ctx); err != nil {
		return s.receipt, err
	}
	return s.receipt, m.store.DropManifests(ctx, spec.Name, s.manifestName)
}

// validateSpec returns the plan of spec.Pipeline if spec is valid.
func (m *Manager) validateSpec(ctx context.Context, spec Spec) ([]job.StepPlan, error) {
	if !validName.MatchString(spec.Name) || job.IsDelivery(spec.Pipeline) {
		return nil, fmt.Errorf("%w: a batch's name must be 1 to 64 letters, digits, '_', '-' or '.', got %q",
			job.ErrInvalid, job.TruncateString(spec.Name, 80))
	}
	plan, err := m.dependencies.GetPlan(ctx, spec.Pipeline)
	if err != nil {
		return nil, err
	}

	// The rules for spec.User are those for the user of a single job.
	request := job.Request{Pipeline: spec.Pipeline, Input: json.RawMessage("null"), User: spec.User}
	if _, err := request.Normalize(); err != nil {
		return nil, err
	}
	return plan, validateBudget(spec.Pipeline, plan, spec.BudgetUSD)
}

// beginSubmission validates spec, creates the batch if it does not exist, and sets its Storing flag.
func (m *Manager) beginSubmission(ctx context.Context, spec Spec) (*submission, error) {
	plan, err := m.validateSpec(ctx, spec)
	if err != nil {
		return nil, err
	}
	if err := m.completeInterruptedDelete(ctx, spec.Name); err != nil {
		return nil, err
	}
	startSequence, err := m.store.GetLastJobSequence(ctx)
	if err != nil {
		return nil, err
	}

	s := &submission{
		Manager:       m,
		startedAt:     time.Now(),
		spec:          spec,
		planVersion:   job.PlanVersion(plan),
		manifestName:  nuid.Next(),
		startSequence: startSequence,
	}
	newKey := spec.Name + "@" + nuid.Next()
	entry, err := m.store.Batches().Update(ctx, spec.Name, func(b *store.Batch) bool {
		if b.Key == "" {
			*b = store.Batch{Key: newKey, Pipeline: spec.Pipeline, Created: job.NormalizeTime(time.Now()), Layout: spec.Layout}
		}
		s.leavesStaleEntries = b.Cancelling || b.Storing // The previous cancel or submit was interrupted.
		b.Storing = true
		b.Submitted = job.NormalizeTime(time.Now())
		b.FailureReason = ""
		b.IgnoreFailures = spec.IgnoreFailures
		if spec.BudgetUSD > 0 {
			b.Budget = spec.BudgetUSD
		}
		return s.checkConflict(*b) == nil
	})
	if err != nil {
		return nil, err
	}
	if err := s.checkConflict(entry.Value); err != nil {
		return nil, err
	}

	s.batch = entry.Value
	s.isNewBatch = entry.Value.Key == newKey
	if s.isNewBatch {
		err = m.store.PurgeEarlierRecords(ctx, s.batch, startSequence)
	}
	return s, err
}

// checkConflict returns ErrConflict if this submit must not replace the rows of b.
func (s *submission) checkConflict(b store.Batch) error {
	switch {
	case b.Pipeline != s.spec.Pipeline:
		return fmt.Errorf("%w: batch %q is in pipeline %q; choose another name", ErrConflict, s.spec.Name, b.Pipeline)
	case s.spec.Exclusive && !bytes.Equal(b.Layout, s.spec.Layout):
		return fmt.Errorf("%w: batch %q was made from other rows; choose another name", ErrConflict, s.spec.Name)
	case s.spec.Sample && b.CompletePlanVersion == s.planVersion:
		return fmt.Errorf("%w: batch %q already has all its %d rows, which a sample would replace: "+
			"submit every row, or give the sample another batch name", ErrConflict, s.spec.Name, b.Rows)
	}
	return nil
}

func (s *submission) hasPreviousManifest() bool { return s.batch.Manifest != "" }

// cancelRemovedRows cancels the rows of the previous manifest that this submit does not have, and purges their dead letters.
func (s *submission) cancelRemovedRows(ctx context.Context) error {
	if !s.hasPreviousManifest() {
		return nil
	}
	return s.readManifest(ctx, s.batch, func(rows []manifestRow) error {
		removedRows := slices.DeleteFunc(rows, func(row manifestRow) bool { return s.submittedDigests.containsDigest(row.Digest) })
		cancelledCount, err := s.cancelRows(ctx, s.spec.Name, removedRows, purgeDeadLetters)
		s.leavesStaleEntries = s.leavesStaleEntries || cancelledCount > 0
		return err
	})
}

// commitManifest switches the batch to the new manifest, stores the totals that countRows needs, and lets the batch run.
func (s *submission) commitManifest(ctx context.Context) error {
	duplicates := findDuplicates(s.digests)
	if err := s.storeDuplicates(ctx, s.spec.Name, s.manifestName, duplicates); err != nil {
		return err
	}
	if !s.isNewBatch {
		if err := s.store.ForgetPurgedRows(ctx, s.batch); err != nil {
			return err
		}
	}

	_, err := s.updateBatch(ctx, s.spec.Name, func(b *store.Batch) {
		if b.Deleting {
			return
		}
		b.Storing = false
		b.Manifest = s.manifestName
		b.Layout = s.spec.Layout
		b.CompletePlanVersion = s.planVersion
		if s.spec.Sample {
			b.CompletePlanVersion = ""
		}

		b.Rows = s.receipt.Rows
		b.JobCount = s.receipt.Rows - len(duplicates)
		if s.leavesStaleEntries {
			b.StaleSequence = s.startSequence
		}

		clearPause(b, s.spec.BudgetUSD)
		b.Cancelled = false
		b.Cancelling = false
		b.CancelledRows = 0
		b.OpenRowCancels = 0
	})
	return err
}
