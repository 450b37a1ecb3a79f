// Package policy decides what a step of a job does next. Its functions read no clock and do no I/O, so the same
// arguments always give the same result.
//
// A candidate is one component in a step's chain, together with its availability and the job's failures on it so far.
// A candidate is exhausted when the step will not call it again, and deferred when the step may call it again, but not
// soon. A step is blocked when all of its remaining candidates are deferred.
//
// [Decide] chooses between a call, a wait, skipping the step and a dead letter. [Supervise] runs before it for a step
// that is assigned to agents. [RecordFailure] updates a candidate's attempt state after a failed call.
// [ComputeLevel] gives a finished job its degradation level.
package policy
