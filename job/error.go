package job

// ErrorType classifies the cause of a dead job.
type ErrorType string

const (
	// AllProvidersFailed means that every component in a step's chain failed.
	AllProvidersFailed ErrorType = "all_providers_failed"
	// Rejected means that the job itself is invalid, so no other component was tried.
	Rejected ErrorType = "rejected"
	// OutputValidation means that the components answered, but no output was valid.
	OutputValidation ErrorType = "output_validation"
	// Outage means that no component of a step was available within the pipeline's max_wait.
	Outage ErrorType = "outage"
	// DeadlineExceeded means that the job's deadline passed before it finished.
	DeadlineExceeded ErrorType = "deadline_exceeded"
	// StreamInterrupted means that a streamed answer broke after a part of it was sent, and that its pipeline does not continue one.
	StreamInterrupted ErrorType = "stream_interrupted"
	// Crashed means that workers crashed repeatedly while running the job.
	Crashed ErrorType = "crashed"
	// Undecodable means that a stored message could not be decoded as a job. Its dead letter holds the bytes.
	Undecodable ErrorType = "undecodable"
)

// ErrorTypes returns every ErrorType.
func ErrorTypes() []ErrorType {
	return []ErrorType{AllProvidersFailed, Rejected, OutputValidation, Outage, DeadlineExceeded, StreamInterrupted, Crashed, Undecodable}
}

// Error is the cause of a dead job.
type Error struct {
	Type    ErrorType `json:"type"`
	Message string    `json:"message"`
	// Step is the name of the step that failed.
	Step string `json:"step,omitzero"`
	// Component is the component that failed last, if any did.
	Component string `json:"component,omitzero"`
	// Transient means that the same job may succeed later.
	Transient bool `json:"transient,omitzero"`
}
