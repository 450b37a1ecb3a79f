package tmpl

import (
	"encoding/json"
	"sync"
)

// Scope is the data of one job that templates can read. It is safe for concurrent use.
type Scope struct {
	input       json.RawMessage
	stepOutputs map[string]json.RawMessage
	rootOnce    sync.Once
	root        *object
}

// NewScope returns the scope of a job. stepOutputs is keyed by step name, and holds nil for a skipped step. The values
// must be valid JSON and must not be modified afterwards, because each part is decoded when a template first reads it.
func NewScope(input json.RawMessage, stepOutputs map[string]json.RawMessage) *Scope {
	return &Scope{input: input, stepOutputs: stepOutputs}
}

// getRoot returns the initial value of dot: an object with the members input and steps.
func (s *Scope) getRoot() *object {
	s.rootOnce.Do(func() {
		s.root = &object{members: map[string]any{"input": decodeValue(s.input), "steps": s.newStepsObject()}}
	})
	return s.root
}

func (s *Scope) newStepsObject() *object {
	if len(s.stepOutputs) == 0 {
		return nil
	}

	members := make(map[string]any, len(s.stepOutputs))
	for name, output := range s.stepOutputs {
		if len(output) == 0 {
			members[name] = skipped("")
		} else {
			members[name] = decodeValue(output)
		}
	}
	return &object{members: members}
}
