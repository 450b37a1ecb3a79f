package record

import "github.com/holdfast/holdfast/job"

// ToJob returns the job as users see it. The result shares memory with r.
func (r *Record) ToJob() job.Job {
	view := job.Job{
		ID:             r.ID,
		Pipeline:       r.Pipeline,
		State:          r.State,
		Waiting:        r.Wait,
		Level:          r.GetLevel(),
		Quality:        r.Degradation.Quality,
		IsFallback:     r.Degradation.Fallback,
		Notice:         r.Degradation.Notice,
		Error:          r.Error,
		Attempts:       r.Attempts,
		Usage:          r.Usage,
		Steps:          make([]job.Step, len(r.Steps)),
		History:        r.History,
		HistoryDropped: r.HistoryDropped,
		User:           r.User,
		Priority:       r.Priority,
		Replays:        r.Replays,
		CreatedAt:      r.CreatedAt,
		Deadline:       r.Deadline,
		EndedAt:        r.EndedAt,
	}
	if r.Cost != nil {
		view.CostUSD = &r.Cost.Total
		view.RetryCostUSD = &r.Cost.Retry
		view.CostIncomplete = r.CostIncomplete
	}

	for i := range r.Steps {
		step := &r.Steps[i]
		view.Steps[i] = r.convertStep(step)
		switch step.State {
		case job.StepDone:
			view.Output = step.Output.JSON
			view.ProviderUsed = step.Provider
			view.Extras = step.Extras
		case job.StepSkipped, job.StepFailed:
			view.Partial = true
		}
	}

	if r.State == job.Dead {
		view.DeadLetterID = r.ID
		view.WillRetry = new(r.WillRetry)
	}
	return view
}

// GetLevel returns the job's degradation level, which is empty until the job is done or dead.
func (r *Record) GetLevel() job.Level {
	if r.State == job.Done && r.Degradation.Level == "" {
		return job.Full
	}
	return r.Degradation.Level
}

// GetLastDoneStep returns the step whose output is the job's output, or nil.
func (r *Record) GetLastDoneStep() *StepRecord {
	for i := len(r.Steps) - 1; i >= 0; i-- {
		if r.Steps[i].State == job.StepDone {
			return &r.Steps[i]
		}
	}
	return nil
}

// GetProvider returns the component that produced the job's output, or "".
func (r *Record) GetProvider() string {
	if step := r.GetLastDoneStep(); step != nil {
		return step.Provider
	}
	return ""
}

// convertStep returns step, one of r.Steps, as users see it.
func (r *Record) convertStep(step *StepRecord) job.Step {
	view := job.Step{Name: step.Name, State: step.State, Agent: step.Agent, ProviderUsed: step.Provider, Error: step.Error}
	if step.State == job.StepPending && r.State == job.Dead {
		view.State = job.StepSkipped
		view.Error = "the job died before this step could end"
	}
	if len(r.Steps) > 1 && step.State == job.StepDone { // The output of a single step is already the job's output.
		view.Output = step.Output.JSON
	}
	return view
}

// ToPrivate returns the members of a terminal record that ToJob omits, and that a replay or a batch needs.
// Its steps have no outputs.
func (r *Record) ToPrivate() Record {
	private := *r
	private.copyPublicFields(&job.Job{})
	private.AwaitsResult = false
	private.FailedAgents = nil

	private.Steps = make([]StepRecord, len(r.Steps))
	for i := range r.Steps {
		step := &r.Steps[i]
		private.Steps[i] = StepRecord{
			State:          step.State,
			DefinitionHash: step.DefinitionHash,
			Role:           step.Role,
			FallbackReason: step.FallbackReason,
			SkipIsFinal:    step.SkipIsFinal,
			Extras:         step.Extras,
			ChunkSizes:     step.ChunkSizes,
			WasContinued:   step.WasContinued,
			Unknown:        step.Unknown,
		}
	}
	return private
}

// MergeJob completes r, a result of ToPrivate, with view, the result of ToJob on the same record. It does not set the input.
func (r *Record) MergeJob(view *job.Job) {
	r.copyPublicFields(view)

	for i := range min(len(r.Steps), len(view.Steps)) {
		step := &r.Steps[i]
		stepView := &view.Steps[i]
		step.Name = stepView.Name
		step.Agent = stepView.Agent
		step.Provider = stepView.ProviderUsed
		step.Output.JSON = stepView.Output
		if step.State == stepView.State { // otherwise convertStep has made up the error
			step.Error = stepView.Error
		}
	}
	if len(r.Steps) == 1 {
		r.Steps[0].Output.JSON = view.Output
	}
}

// copyPublicFields sets the fields of r that ToJob shows, other than the steps, from view.
func (r *Record) copyPublicFields(view *job.Job) {
	r.ID = view.ID
	r.Pipeline = view.Pipeline
	r.State = view.State
	r.Wait = view.Waiting
	r.Degradation = Degradation{Level: view.Level, Quality: view.Quality, Fallback: view.IsFallback, Notice: view.Notice}
	r.Error = view.Error
	r.WillRetry = view.WillRetry != nil && *view.WillRetry
	r.Attempts = view.Attempts
	r.Usage = view.Usage
	r.History = view.History
	r.HistoryDropped = view.HistoryDropped
	r.User = view.User
	r.Priority = view.Priority
	r.Replays = view.Replays
	r.CreatedAt = view.CreatedAt
	r.Deadline = view.Deadline
	r.EndedAt = view.EndedAt

	if view.Level == job.Full {
		r.Degradation.Level = ""
	}
	r.Cost = nil
	if view.CostUSD != nil && view.RetryCostUSD != nil {
		r.Cost = &Cost{Total: *view.CostUSD, Retry: *view.RetryCostUSD}
	}
}
