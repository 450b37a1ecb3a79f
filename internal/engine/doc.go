// Package engine runs the steps of a job. It changes the job's record in memory, and its caller stores the record.
// The package does not use NATS.
//
// # Terms
//
//   - A chain entry is one position in a step's chain: a component, the templates of its request and, if the step
//     asks for a capability, the agent whose chain it belongs to.
//   - An execution is one call of [Engine.Advance] for one job.
//   - A controller is the [admission.Controller] of a component or an agent. It combines a circuit breaker with
//     rate limits, and issues the permit that every call needs.
//   - An attempt state is the [record.AttemptState] of one chain entry: its failures so far in one step of one job.
//   - A pool is a group of equal chain entries, which are ordered anew for each decision (pool.go).
//   - A call group is the calls of several jobs that share one request and one permit (combine.go).
//   - A text stream receives the last step's answer while it is generated (stream.go).
//   - A synthetic probe is a minimal call that tests a component's health and belongs to no job.
//
// # How a step runs
//
// [New] compiles the configuration into pipelines, steps and chain entries (compile.go, pipeline.go).
// [Engine.Advance] (advance.go) matches the stored steps to the current pipeline (align.go), and then repeats:
//
//  1. decideSteps (decide.go) asks [policy.Decide] whether each ready step calls, waits, is skipped or fails the job.
//  2. prepareCall (prepare.go) builds the request (request.go), reserves the batch's budget (budget.go) and
//     acquires the permits.
//  3. executeCall (call.go) calls the component. It validates the output against the step's schema (step_output.go)
//     and, in the last step, against the job's own chat request (job_output.go).
//  4. recordCall (outcome.go) writes the output or the failure to the record, and releases the permits.
//
// When no further call can start, Advance leaves the job pending, waiting (wait.go), done (degradation.go) or
// dead (dead.go).
//
// # Adding a step feature
//
// Add the setting to [config.Step], and copy it to the step type in compileStep. Then implement it in the phase that
// it affects: whether a step runs in decide.go or package policy, what is sent in request.go, and which outputs are
// valid in step_output.go. State that must survive a restart belongs in [record.StepRecord].
package engine
