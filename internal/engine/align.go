package engine

import (
	"slices"
	"strings"

	"github.com/holdfast/holdfast/internal/record"
	"github.com/holdfast/holdfast/job"
)

// emptyTemplatesHash is the template hash of a step whose first choice has no templates.
var emptyTemplatesHash = hashStrings("", "")

// alignSteps makes rec.Steps correspond to p.steps, index by index. It initializes the steps of a new job. After a
// deploy that changed the pipeline, a finished step keeps its output if its name or its definition hash identifies it.
func (p *pipeline) alignSteps(rec *record.Record) {
	isCurrent := func(s *step, stored record.StepRecord) bool {
		return s.isUnchanged(stored) && s.acceptsProgress(stored)
	}
	if slices.EqualFunc(p.steps, rec.Steps, isCurrent) {
		return
	}

	aligned := p.matchStoredSteps(rec.Steps)
	for i, s := range p.steps {
		progress := &aligned[i]
		if progress.Name == "" || !s.acceptsProgress(*progress) {
			*progress = record.StepRecord{State: job.StepPending}
		}
		progress.Name = s.name
		if progress.State == job.StepDone {
			progress.DefinitionHash = s.definitionHash
		}
	}
	rec.Steps = aligned
}

// matchStoredSteps returns the stored progress of each current step, or the zero value if it has none.
// Stricter matchers run first, and each stored step is used at most once.
func (p *pipeline) matchStoredSteps(storedSteps []record.StepRecord) []record.StepRecord {
	matched := make([]record.StepRecord, len(p.steps))
	isUsed := make([]bool, len(storedSteps))
	matchers := [...]func(*step, record.StepRecord) bool{
		(*step).isFinishedAndUnchanged, (*step).isRenamed, (*step).isUnchanged, (*step).isEdited,
	}
	for _, matches := range matchers {
		for stepIndex, s := range p.steps {
			for storedIndex, stored := range storedSteps {
				if matched[stepIndex].Name == "" && !isUsed[storedIndex] && matches(s, stored) {
					matched[stepIndex] = stored
					isUsed[storedIndex] = true
				}
			}
		}
	}
	return matched
}

// isUnchanged reports whether stored has the step's name and, if it is done and has a definition hash, that hash too.
func (s *step) isUnchanged(stored record.StepRecord) bool {
	hasSameDefinition := stored.DefinitionHash == s.definitionHash || stored.DefinitionHash == ""
	return s.name == stored.Name && (stored.State != job.StepDone || hasSameDefinition)
}

func (s *step) isFinishedAndUnchanged(stored record.StepRecord) bool {
	return stored.State == job.StepDone && s.isUnchanged(stored)
}

// isRenamed reports whether stored is done and has the step's definition hash, under any name.
func (s *step) isRenamed(stored record.StepRecord) bool {
	return stored.State == job.StepDone && stored.DefinitionHash == s.definitionHash
}

// isEdited reports whether stored has the step's name, and either its templates or one of its components.
func (s *step) isEdited(stored record.StepRecord) bool {
	templateHash, componentHash, _ := strings.Cut(stored.DefinitionHash, ".")
	// Two steps without templates can be distinguished only by their components.
	hasSameTemplates := strings.HasPrefix(s.definitionHash, templateHash) && templateHash != emptyTemplatesHash
	usesProvider := slices.ContainsFunc(s.entries, func(entry *chainEntry) bool { return entry.name == stored.Provider })
	return s.name == stored.Name && (hasSameTemplates || strings.HasSuffix(s.definitionHash, componentHash) || usesProvider)
}

// acceptsProgress reports whether stored is still valid: a skipped step must be optional, and an output must match the schema.
func (s *step) acceptsProgress(stored record.StepRecord) bool {
	if stored.State == job.StepSkipped && !s.rules.Optional {
		return false
	}
	return stored.Output.JSON == nil || s.schema == nil || s.schema.Validate(stored.Output.JSON) == nil
}
