//go:build interop && linux

package interop

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
	"github.com/holdfast/holdfast/job"
)

// The answer of every model in these tests is answerStart and its own ending, and then a tool call.
const (
	answerStart      = "The Moon pulls the oceans into two bulges, and the coast"
	answerStartCount = 11 // tokens
)

// faultPositions holds the number of tokens that precede a fault at each position.
var faultPositions = map[string]int{"before the first token": 0, "in text": answerStartCount, "in a tool call": answerStartCount + 3}

// faultScript makes the first call for each prompt fail. Any later call completes the answer.
type faultScript struct {
	mu            sync.Mutex
	firstReplies  map[string]fake.Reply
	brokenPrompts map[string]bool
}

func newFaultScript() *faultScript {
	return &faultScript{firstReplies: map[string]fake.Reply{}, brokenPrompts: map[string]bool{}}
}

func (s *faultScript) addPrompt(prompt string, firstReply fake.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.firstReplies[prompt] = firstReply
}

func (s *faultScript) countBrokenCalls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.brokenPrompts)
}

func (s *faultScript) answerCall(_ string, call fake.Call) fake.Reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	toolCalls := []fake.ToolCall{{Name: toolName, Arguments: cityJSON}}
	if reply, ok := s.firstReplies[call.UserText]; ok && !s.brokenPrompts[call.UserText] {
		s.brokenPrompts[call.UserText] = true
		reply.Text = answerStart + " turns once."
		reply.ToolCalls = toolCalls
		return reply
	}
	if call.AssistantText == "" {
		return fake.Reply{Text: answerStart + " moves.", ToolCalls: toolCalls}
	}
	_, lastWords, _ := strings.Cut(call.UserText, "\n")
	return fake.Reply{Text: lastWords + " [continued]", ToolCalls: toolCalls}
}

var expectedTextByPosition = map[string]string{
	"before the first token": answerStart + " moves.",
	"in text":                answerStart + " [continued]",
	"in a tool call":         answerStart + " turns once. [continued]",
}

// assertWholeAnswer checks that a client received the answer for a fault at position, and that its job has the same.
func assertWholeAnswer(t *testing.T, worker *workerProcess, description string, actual answer, position string) {
	t.Helper()
	assert.Equal(t, description+": text", actual.text, expectedTextByPosition[position])
	assert.Equal(t, description+": tool call", actual.toolCall, toolName+cityJSON)

	stored := worker.waitForJob(actual.jobID, job.Done)
	assert.Equal(t, description+": stored text", gjson.GetBytes(stored.Output, "content").Str, actual.text)
	assert.Equal(t, description+": stored arguments", gjson.GetBytes(stored.Output, "tool_calls.#.function.arguments").Raw, fmt.Sprintf("[%q]", cityJSON))
	if faultPositions[position] > 0 && stored.Level == job.Full {
		t.Errorf("%s: a continued answer has the level %s", description, stored.Level)
	}
}

// faultPipelines has two pipelines for each protocol. One falls back to another protocol, and the other continues nothing.
const faultPipelines = `pipelines:
  chat: {use: [chat, responses]}
  responses: {use: [responses, messages]}
  messages: {use: [messages, chat]}
  chat-strict: {use: [chat, responses], on_stream_failure: error}
  responses-strict: {use: [responses, messages], on_stream_failure: error}
  messages-strict: {use: [messages, chat], on_stream_failure: error}
`

// faultCase is one request of the matrix, and what its client received.
type faultCase struct {
	clientName, pipeline, position string
	firstReply                     fake.Reply

	description string
	received    answer
	err         error
}

// listFaultCases returns a case for each client, provider protocol and position.
func listFaultCases(pipelineSuffix string, fault fake.StreamFault) (cases []*faultCase) {
	for clientName := range goClients {
		for provider := range providerKinds {
			for position, tokenCount := range faultPositions {
				firstReply := fake.Reply{Fault: fault, FaultAfter: tokenCount}
				cases = append(cases, &faultCase{clientName: clientName, pipeline: provider + pipelineSuffix, position: position, firstReply: firstReply})
			}
		}
	}
	return cases
}

// startFaultCases sends the request of each case at once, and returns a function that waits for them all.
func startFaultCases(t *testing.T, worker *workerProcess, script *faultScript, cases []*faultCase, onText func(string)) (waitForCases func()) {
	var group sync.WaitGroup
	for _, c := range cases {
		c.description = fmt.Sprintf("%s on %s: %s %d %s", c.clientName, c.pipeline, c.firstReply.Fault, c.firstReply.Status, c.position)
		script.addPrompt(c.description, c.firstReply)
		q := question{workerURL: worker.url, pipeline: c.pipeline, prompt: c.description, isStreamed: true, hasTool: true, onText: onText}
		ctx := newTimeoutContext(t)
		group.Go(func() { c.received, c.err = goClients[c.clientName](ctx, q) })
	}
	return group.Wait
}

func TestStream_SurvivesProviderFaults(t *testing.T) {
	t.Parallel()
	script := newFaultScript()
	const settings = "idle_timeout: 2s, timeout: 5s, retry: {attempts: 1}, breaker: {failures: 10000}"
	worker := startWorker(t, startProviders(t, settings, script.answerCall)+faultPipelines)

	var cases []*faultCase
	for _, suffix := range []string{"", "-strict"} {
		for _, fault := range []fake.StreamFault{fake.ErrorEvent, fake.Cut, fake.EarlyEnd, fake.Stall} {
			cases = append(cases, listFaultCases(suffix, fault)...)
		}
	}
	for _, c := range listFaultCases("", "") {
		if c.firstReply.FaultAfter == 0 {
			c.firstReply.Status = http.StatusTooManyRequests
			cases = append(cases, c)
		}
	}
	startFaultCases(t, worker, script, cases, nil)()

	for _, c := range cases {
		if !strings.HasSuffix(c.pipeline, "-strict") || c.firstReply.FaultAfter == 0 {
			assert.Equal(t, c.description+": error", c.err, nil)
			assertWholeAnswer(t, worker, c.description, c.received, c.position)
			continue
		}
		assert.Contains(t, c.description+": error", fmt.Sprint(c.err), "stream_interrupted")
		// The error may overtake the last text.
		sentText := strings.TrimSuffix(expectedTextByPosition[c.position], " [continued]")
		assert.Equal(t, c.description+": is a prefix: "+c.received.text, strings.HasPrefix(sentText, c.received.text), true)
		assert.Equal(t, c.description+": tool call", c.received.toolCall, "")
		assert.Equal(t, c.description+": stored error", worker.waitForJob(c.received.jobID, job.Dead).Error.Type, job.StreamInterrupted)
	}
}

func TestStream_SurvivesKilledWorker(t *testing.T) {
	t.Parallel()
	script := newFaultScript()
	config := "lease: 2s\n" + startProviders(t, "retry: {attempts: 1}", script.answerCall) + faultPipelines
	// The clients' worker has none of the pipelines, so another worker runs their jobs.
	front := startWorker(t, "lease: 2s\ncomponents: {none: {kind: template, text: none}}\npipelines: {other: {use: none}}")
	startRunner := func() *workerProcess {
		return startWorkerWithFlags(t, config, front.natsAddress, nil, "--nats", "nats://"+front.natsAddress)
	}
	runner := startRunner()

	cases := listFaultCases("", fake.Stall)
	expectedByteCount := 0
	for _, c := range cases {
		if sentText, isContinued := strings.CutSuffix(expectedTextByPosition[c.position], " [continued]"); isContinued {
			expectedByteCount += len(sentText)
		}
	}
	var byteCount atomic.Int64
	waitForCases := startFaultCases(t, front, script, cases, func(text string) { byteCount.Add(int64(len(text))) })
	assert.WaitUntilEqual(t, "stalled calls", script.countBrokenCalls, len(cases))
	assert.WaitUntilEqual(t, "bytes that the clients have", byteCount.Load, int64(expectedByteCount))

	runner.Stop(syscall.SIGKILL)
	startRunner()
	waitForCases()
	for _, c := range cases {
		assert.Equal(t, c.description+": error", c.err, nil)
		assertWholeAnswer(t, front, c.description, c.received, c.position)
	}
}

func TestBackgroundResponse_ResumesAfterRestart(t *testing.T) {
	t.Parallel()
	script := newFaultScript()
	script.addPrompt(textPrompt, fake.Reply{Fault: fake.Stall, FaultAfter: answerStartCount})
	config := "lease: 2s\n" + startProviders(t, "retry: {attempts: 1}", script.answerCall) + faultPipelines
	natsAddress := findFreeAddress(t)
	flags := []string{"--listen", natsAddress, "--data", t.TempDir()}
	worker := startWorkerWithFlags(t, config, natsAddress, nil, flags...)

	params := newResponseParams("messages", textPrompt)
	params.Background = openai.Bool(true)
	params.Tools = append(params.Tools, responses.ToolParamOfFunction(toolName, citySchema, true))
	sdk := newOpenAIClient(worker.url)
	stream := sdk.Responses.NewStreaming(newTimeoutContext(t), params)
	var responseID, text string
	var sequenceNumbers []int64
	readEvent := func(event responses.ResponseStreamEventUnion) {
		responseID = cmp.Or(responseID, event.Response.ID)
		sequenceNumbers = append(sequenceNumbers, event.SequenceNumber)
		if event.Type == "response.output_text.delta" {
			text += event.Delta
		}
	}
	for text != answerStart && stream.Next() {
		readEvent(stream.Current())
	}
	assert.NoError(t, stream.Close())

	worker.Stop(syscall.SIGKILL)
	worker = startWorkerWithFlags(t, config, natsAddress, nil, flags...)
	sdk = newOpenAIClient(worker.url)
	lastSequence := sequenceNumbers[len(sequenceNumbers)-1]
	stream = sdk.Responses.GetStreaming(newTimeoutContext(t), responseID, responses.ResponseGetParams{StartingAfter: openai.Int(lastSequence)})
	for stream.Next() {
		readEvent(stream.Current())
	}
	assert.NoError(t, stream.Err())
	assert.Equal(t, "last event", stream.Current().Type, "response.completed")
	assert.Equal(t, "text", text, expectedTextByPosition["in text"])
	for i, sequenceNumber := range sequenceNumbers {
		assert.Equal(t, "sequence number", sequenceNumber, int64(i))
	}

	stored, err := sdk.Responses.Get(newTimeoutContext(t), responseID, responses.ResponseGetParams{})
	assert.NoError(t, err)
	assert.Equal(t, "stored text", stored.OutputText(), text)
}
