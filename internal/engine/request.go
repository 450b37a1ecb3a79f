package engine

import (
	"encoding/json"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

// buildRequest returns the request that a step sends to entry. invalidOutput is the output to repair, or nil.
// If a template cannot be rendered for this job, it returns no request and a failure that rejects the job.
func (x *execution) buildRequest(
	stepIndex int, entry *chainEntry, invalidOutput *job.InvalidOutput,
) (*handlers.Request, *job.Failure) {
	rec := x.rec
	isLastStep := stepIndex == len(rec.Steps)-1
	request := &handlers.Request{
		JobID:          rec.ID,
		Step:           rec.Steps[stepIndex].Name,
		Submitted:      rec.CreatedAt,
		Input:          rec.Input.JSON,
		Steps:          x.getDependencyOutputs(stepIndex),
		Schema:         x.pipeline.steps[stepIndex].schemaSource,
		InvalidOutput:  invalidOutput,
		PassThrough:    rec.Synchronous && isLastStep,
		IsLastStep:     isLastStep,
		IsWholeRequest: x.isWholeRequest(),
	}

	if err := entry.renderTemplates(request); err != nil {
		return nil, &job.Failure{Verdict: job.Reject, Message: x.redactor.RedactText(err.Error())}
	}
	return request, nil
}

// getDependencyOutputs returns the outputs that a step can read, by step name. The output of a skipped step is nil.
func (x *execution) getDependencyOutputs(stepIndex int) map[string]json.RawMessage {
	dependencies := x.pipeline.steps[stepIndex].dependencies
	if len(dependencies) == 0 {
		return nil
	}

	outputs := make(map[string]json.RawMessage, len(dependencies))
	for _, index := range dependencies {
		progress := &x.rec.Steps[index]
		// A fallback template's text is a message for the end user, so later steps treat its step as skipped.
		// If the step has a schema, the template's output is data like any other.
		if progress.IsFallbackTemplate() && x.pipeline.steps[index].schema == nil {
			outputs[progress.Name] = nil
		} else {
			outputs[progress.Name] = progress.Output.JSON
		}
	}
	return outputs
}

// renderTemplates sets request.Prompt and request.With from the entry's templates, if it has any.
func (entry *chainEntry) renderTemplates(request *handlers.Request) (err error) {
	if entry.prompt == nil && entry.with == nil {
		return nil
	}

	scope := tmpl.NewScope(request.Input, request.Steps)
	if entry.prompt != nil {
		request.Prompt = new(string)
		*request.Prompt, err = entry.prompt.Render(scope)
		if err != nil {
			return err
		}
	}
	if entry.with != nil {
		request.With, err = entry.with.Render(scope)
	}
	return err
}

// isWholeRequest reports whether the job's input is a request body, from a model API under /v1 or a Batch API file.
func (x *execution) isWholeRequest() bool { return x.rec.Synchronous || x.rec.WholeRequest }
