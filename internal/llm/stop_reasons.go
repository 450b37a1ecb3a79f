package llm

import (
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/job"
)

// StopCause is why a model stopped generating. Gateways forward the names that their upstream uses, so both APIs share it.
type StopCause int

// The causes that ParseStopCause distinguishes.
const (
	StopUnknown StopCause = iota
	StopComplete
	StopTokenLimit
	StopContextLimit
	StopRefusal
	StopServerError
	StopPause
	StopMalformedCall
	StopSchemaFailure
	StopRepetition
)

// ParseStopCause reads a finish_reason or stop_reason. Some compatible servers send none with a complete answer.
func ParseStopCause(reason string) StopCause {
	name, _, _ := strings.Cut(strings.ToLower(reason), ":") // Gemini appends a detail after a colon.
	switch name {
	case "", "stop", "end_turn", "stop_sequence", "eos", "eos_token", "end", "complete", "completed",
		"tool_calls", "tool_call", "tool_use", "function_call":
		return StopComplete
	case "length", "model_length", "max_tokens", "max_output_tokens":
		return StopTokenLimit
	case "model_context_window_exceeded":
		return StopContextLimit
	case "refusal", "content_filter", "content_filtered", "safety", "sensitive", "recitation", "blocklist", "prohibited_content", "spii",
		"guardrail_intervened":
		return StopRefusal
	case "error", "insufficient_system_resource", "aborted", "abort", "server_timeout", "timeout", "network_error":
		return StopServerError
	case "pause_turn":
		return StopPause
	case "function_call_filter", "malformed_function_call", "unexpected_tool_call", "malformed_tool_use":
		return StopMalformedCall
	case "schema_enforcement_failed":
		return StopSchemaFailure
	case "repetition":
		return StopRepetition
	}
	return StopUnknown
}

// GetStopFailure returns the failure for a reply that stopped for reason, or nil if its answer is complete or only truncated.
func GetStopFailure(reason string) *job.Failure {
	switch ParseStopCause(reason) {
	case StopComplete, StopTokenLimit:
		return nil
	case StopContextLimit:
		return &job.Failure{Verdict: job.Fallback, Message: "the prompt and the answer are too long for the model's context"}
	case StopRefusal:
		return NewRefusalFailure(reason)
	case StopServerError:
		return NewBadReplyFailure("the server aborted the answer (" + reason + ")")
	case StopPause:
		return &job.Failure{Verdict: job.Retry, Message: "the model paused before it had finished"}
	case StopMalformedCall:
		return &job.Failure{Verdict: job.Repair, Message: "the answer is a malformed tool call"}
	case StopSchemaFailure:
		return &job.Failure{Verdict: job.Repair, Message: "the provider discarded the answer because it did not meet its schema"}
	case StopRepetition:
		return &job.Failure{Verdict: job.Repair, Message: "the answer was stopped because it kept repeating itself"}
	default:
		return &job.Failure{
			Verdict: job.Fallback, Message: fmt.Sprintf("the answer may be incomplete: its stop reason %q is unknown", reason),
		}
	}
}
