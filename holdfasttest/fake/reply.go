package fake

import (
	"net/http"
	"sync"
	"time"

	"github.com/holdfast/holdfast/job"
)

// Reply describes how a provider answers one call. The zero value is status 200 with no text.
type Reply struct {
	// Status is the HTTP status. Zero means 200.
	Status int
	// Header holds response headers. Content-Type defaults to JSON if the body is valid JSON, and otherwise to plain text.
	Header http.Header
	// RetryAfter, unless zero, is sent as the header Retry-After, rounded up to whole seconds.
	RetryAfter time.Duration
	// Body is sent unchanged, even by a model that was asked for a stream.
	Body string

	// Text is used if Body is empty. A model encodes it in the format of its API: as its answer, or as the
	// message of its error if Status is 400 or more. The fields from Code to Usage apply only to models.
	Text string
	// Code is the error's code at OpenAI, and its type at Anthropic. Empty means the usual one for Status.
	Code      string
	ToolCalls []ToolCall
	// CutOff marks the answer as truncated at the token limit.
	CutOff bool
	// Refusal, unless empty, is the text with which the model refuses to answer.
	Refusal string
	// Reasoning, unless empty, precedes the answer as the state that the API expects back in a tool loop.
	Reasoning string
	// Usage is the reported usage, whose input tokens include the cached ones. Zero means one token for every four bytes.
	Usage job.Usage

	// Delay is how long the provider waits before it answers.
	Delay time.Duration
	// Hang sends nothing until the caller disconnects or the provider is closed.
	Hang bool
	// Drop closes the connection without an answer.
	Drop bool

	// TokenInterval is the time between two tokens of a streamed answer. A token is a word, or 8 characters of a longer one.
	TokenInterval time.Duration
	// Fault, unless empty, breaks a streamed answer after FaultAfter tokens of its text and its tool calls' arguments.
	Fault      StreamFault
	FaultAfter int
	// Resume ends a Stall when it is closed.
	Resume <-chan struct{}

	// Times is how many consecutive calls get this reply in a Script. Zero means one.
	Times int
}

// ToolCall is a model's request to run a tool.
type ToolCall struct {
	// ID is generated if it is empty.
	ID   string
	Name string
	// Arguments is a JSON object. Empty means {}.
	Arguments string
}

// Responder chooses the reply to a call. It is called concurrently.
type Responder func(Call) Reply

// Script returns a Responder that gives the replies in order, and then repeats the last one:
//
//	fake.Script(fake.Reply{Status: 503, Times: 2}, fake.Reply{Body: `"Paris"`})
func Script(replies ...Reply) Responder {
	if len(replies) == 0 {
		replies = []Reply{{}}
	}
	var mu sync.Mutex
	useCount := 0 // It counts the calls that have received replies[0].
	return func(Call) Reply {
		mu.Lock()
		defer mu.Unlock()
		reply := replies[0]
		useCount++
		if useCount >= reply.Times && len(replies) > 1 {
			replies = replies[1:]
			useCount = 0
		}
		return reply
	}
}

// Echo is a Responder that answers each call with its own body.
func Echo(call Call) Reply { return Reply{Body: call.Body} }
