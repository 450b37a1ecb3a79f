package handlers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// maxEmbeddingRequestBytes keeps a request within OpenAI's limit of 300,000 tokens, at three bytes a token.
// A request that exceeds the limit nevertheless is divided.
const maxEmbeddingRequestBytes = 900_000

// embeddingsCaller implements Caller, Combiner, Estimator and TokenBounder.
type embeddingsCaller struct {
	clientOwner
	encodedModel json.RawMessage
	maxInputs    int
}

// embeddingTask is what one job asks for.
type embeddingTask struct {
	request *Request
	inputs  []json.RawMessage
	// isList means that the output is a list of vectors, and isBase64 that each vector is a string.
	isList, isBase64 bool
	// parameters holds the members of the provider's request other than its input.
	parameters llm.Fields
	byteCount  int

	outcome CallOutcome
}

// parseTask reads the step's prompt, or else the member "input" of its arguments or of the job's input, or else that input.
func (c *embeddingsCaller) parseTask(req *Request) (*embeddingTask, error) {
	task := &embeddingTask{request: req, parameters: llm.Fields{"encoding_format": jsonx.String("base64")}}
	maps.Copy(task.parameters, c.client.Defaults)
	task.parameters["model"] = c.encodedModel

	arguments := llm.ParseFields(req.Input)
	if !req.IsWholeRequest {
		arguments = arguments.MoveMembers("input", "dimensions", "encoding_format")
	}
	if arguments == nil {
		arguments = llm.Fields{}
	}
	maps.Copy(arguments, llm.ParseFields(req.With))
	value := arguments.Remove("input")
	switch {
	case req.Probe:
		value = jsonx.String(ProbePrompt)
	case req.Prompt != nil:
		value = jsonx.String(*req.Prompt)
	case value == nil:
		value = req.Input
	}

	task.isBase64 = llm.DecodeString(arguments.Remove("encoding_format")) == "base64"
	arguments.MoveMembers("user", "model") // A shared request has no single user.
	maps.Copy(task.parameters, arguments.RemoveNulls())
	task.byteCount = len(value)

	var err error
	task.inputs, task.isList, err = llm.ParseEmbeddingInputs(gjson.ParseBytes(value))
	if err != nil {
		return nil, &job.Failure{Verdict: job.Reject, UnsupportedInput: true, Message: "the input of an embeddings model " + err.Error()}
	}
	return task, nil
}

func (c *embeddingsCaller) Call(ctx context.Context, req *Request) (Reply, error) {
	outcome := c.CallCombined(ctx, []*Request{req})[0]
	return outcome.Reply, outcome.Err
}

func (c *embeddingsCaller) GetShare(req *Request) (share Share, ok bool) {
	task, err := c.parseTask(req)
	if err != nil || c.client.Endpoint.HasTemplatedHeader() {
		return Share{}, false
	}
	fraction := max(float64(len(task.inputs))/float64(c.maxInputs), float64(task.byteCount)/maxEmbeddingRequestBytes)
	// A request has either texts or lists of tokens, which their first byte tells apart.
	return Share{Key: string(task.inputs[0][:1]) + string(task.parameters.Encode()), Fraction: fraction}, true
}

func (c *embeddingsCaller) GetMaxCombined() int { return c.maxInputs }

func (c *embeddingsCaller) CallCombined(ctx context.Context, requests []*Request) []CallOutcome {
	outcomes := make([]CallOutcome, len(requests))
	tasks := make([]*embeddingTask, len(requests))
	for i, req := range requests {
		tasks[i], outcomes[i].Err = c.parseTask(req)
	}

	if validTasks := slices.DeleteFunc(slices.Clone(tasks), func(task *embeddingTask) bool { return task == nil }); len(validTasks) > 0 {
		(&embeddingGroup{caller: c}).embedTasks(ctx, validTasks)
	}
	for i, task := range tasks {
		if task != nil {
			outcomes[i] = task.outcome
		}
	}
	return outcomes
}

// embeddingGroup is the state of one CallCombined.
type embeddingGroup struct {
	caller *embeddingsCaller
	// acceptsParameters means that the provider has accepted a request with the group's parameters.
	acceptsParameters bool
	// sharedErr is a failure that no input has caused. It applies to the remaining tasks without another request.
	sharedErr error
}

// embedTasks sets the outcome of each of tasks. If the provider refuses their content, it sends each half again,
// so that only the jobs with a bad input fail.
func (g *embeddingGroup) embedTasks(ctx context.Context, tasks []*embeddingTask) {
	var vectors []llm.Vector
	var usage job.Usage
	err := g.sharedErr
	if err == nil {
		vectors, usage, err = g.caller.requestVectors(ctx, tasks)
	}
	failure, _ := errors.AsType[*job.Failure](err)
	switch {
	case failure == nil || g.sharedErr != nil:
	case !isCausedByContent(failure):
		g.sharedErr = err
	case len(tasks) > 1:
		g.checkParameters(ctx, tasks[0])
		g.embedTasks(ctx, tasks[:len(tasks)/2])
		g.embedTasks(ctx, tasks[len(tasks)/2:])
		return
	}
	setOutcomes(tasks, vectors, usage, failure)
}

// checkParameters sends the parameters of task with a harmless input, once. Dividing a request cannot repair its parameters.
func (g *embeddingGroup) checkParameters(ctx context.Context, task *embeddingTask) {
	if !g.acceptsParameters {
		_, _, g.sharedErr = g.caller.client.Embed(ctx, task.request.toCall(), task.parameters, []json.RawMessage{jsonx.String(ProbePrompt)})
		g.acceptsParameters = g.sharedErr == nil
	}
}

// setOutcomes divides the result of one request between its tasks.
func setOutcomes(tasks []*embeddingTask, vectors []llm.Vector, usage job.Usage, failure *job.Failure) {
	remainingBytes := 0
	for _, task := range tasks {
		remainingBytes += task.byteCount
	}
	for _, task := range tasks {
		// The provider reports only the total, which is divided by the sizes of the inputs.
		taskUsage := job.Usage{InputTokens: usage.InputTokens * int64(task.byteCount) / int64(remainingBytes)}
		usage.InputTokens -= taskUsage.InputTokens
		remainingBytes -= task.byteCount

		if failure != nil {
			taskFailure := *failure
			taskFailure.Usage = taskUsage
			task.outcome.Err = &taskFailure
			continue
		}
		task.outcome = task.buildOutcome(vectors[:len(task.inputs)], taskUsage)
		vectors = vectors[len(task.inputs):]
	}
}

// isCausedByContent reports whether a request with fewer of the same inputs may succeed.
func isCausedByContent(failure *job.Failure) bool {
	return failure.Verdict == job.Fallback && !failure.Unhealthy && failure.Status != 0
}

// requestVectors returns the vectors of all inputs of tasks. Only a single task can need more than one request.
func (c *embeddingsCaller) requestVectors(ctx context.Context, tasks []*embeddingTask) (vectors []llm.Vector, usage job.Usage, err error) {
	var inputs []json.RawMessage
	for _, task := range tasks {
		inputs = append(inputs, task.inputs...)
	}
	for chunk := range slices.Chunk(inputs, c.maxInputs) {
		chunkVectors, chunkUsage, err := c.client.Embed(ctx, tasks[0].request.toCall(), tasks[0].parameters, chunk)
		usage = usage.Plus(chunkUsage)
		if err != nil {
			return nil, usage, err
		}
		vectors = append(vectors, chunkVectors...)
		if len(tasks) == 1 && tasks[0].estimateOutputBytes(vectors[0]) > job.MaxBody { // the remaining chunks need not be paid for
			message := fmt.Sprintf("the vectors of %d inputs would be %v: send fewer inputs in one job", len(inputs), job.ErrTooLarge)
			return nil, usage, &job.Failure{Verdict: job.Reject, Message: message}
		}
	}
	return vectors, usage, nil
}

// estimateOutputBytes returns the size of the task's output if each of its vectors is as large as first.
func (t *embeddingTask) estimateOutputBytes(first llm.Vector) int {
	encoded, _ := first.Encode(t.isBase64) // buildOutcome reports a malformed vector.
	return len(t.inputs) * (len(encoded) + len(","))
}

func (t *embeddingTask) buildOutcome(vectors []llm.Vector, usage job.Usage) CallOutcome {
	encoded := make([]json.RawMessage, len(vectors))
	for i, vector := range vectors {
		var err error
		encoded[i], err = vector.Encode(t.isBase64)
		if err != nil {
			failure := llm.NewBadReplyFailure(err.Error())
			failure.Status = http.StatusOK
			failure.Usage = usage
			return CallOutcome{Err: failure}
		}
	}
	if t.isList {
		return CallOutcome{Reply: Reply{Output: llm.EncodeList(encoded...), Usage: usage}}
	}
	return CallOutcome{Reply: Reply{Output: encoded[0], Usage: usage}}
}

func (c *embeddingsCaller) Estimate(req *Request) (input, maxOutput int64) {
	// A limit of one keeps a rate limiter from assuming a typical answer.
	return int64(llm.EstimateTextTokens(int(c.GetTokenBound(req).InputTokens))), 1
}

// GetTokenBound counts one token for each byte, which also covers the task's share of a combined request.
func (c *embeddingsCaller) GetTokenBound(req *Request) TokenBound {
	task, err := c.parseTask(req)
	if err != nil {
		return TokenBound{}
	}
	return TokenBound{InputTokens: int64(task.byteCount)}
}
