package demo

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/job"
)

type fact struct{ question, answer string }

// facts are the questions that the fake models can answer.
var facts = []fact{
	{question: "What is the capital of France?", answer: "Paris."},
	{question: "How many legs has a spider?", answer: "Eight."},
	{question: "Which planet is the largest?", answer: "Jupiter."},
}

// longFact is answered token by token, to show streaming.
var longFact = fact{
	question: "Explain the tides",
	answer: "The Moon pulls hardest on the side of the Earth that faces it, and least on the far side. The oceans stretch along " +
		"that line into two bulges. As the Earth turns, a coast passes through both, so it has two high tides a day.",
}

// provider is a fake model that answers from facts, and fails the calls that scheduleFailures selects.
type provider struct {
	server *fake.Server

	mu sync.Mutex
	// remainingFailures maps a question to the number of calls that will still fail. Each failure decrements it,
	// so a replay succeeds.
	remainingFailures map[string]int
}

func startProvider(startServer func(fake.Responder) *fake.Server) *provider {
	p := &provider{remainingFailures: map[string]int{}}
	p.server = startServer(p.handleCall)
	p.server.Discard()
	return p
}

// scheduleFailures makes the next count calls with question fail.
func (p *provider) scheduleFailures(question string, count int) {
	if count > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.remainingFailures[question] = count
	}
}

// consumeFailure reports whether a failure is scheduled for question, and removes that failure.
func (p *provider) consumeFailure(question string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	remainingCount := p.remainingFailures[question]
	if remainingCount > 1 {
		p.remainingFailures[question]--
	} else {
		delete(p.remainingFailures, question)
	}
	return remainingCount > 0
}

func (p *provider) handleCall(call fake.Call) fake.Reply {
	const latency = 40 * time.Millisecond
	shouldFail := p.consumeFailure(call.UserText)
	if shouldFail {
		return fake.Reply{Status: http.StatusServiceUnavailable, Text: "overloaded", Delay: latency}
	}

	if strings.Contains(call.UserText, longFact.question) {
		return fake.Reply{Text: longFact.answer, Delay: latency, TokenInterval: latency}
	}

	answer := fmt.Sprintf("The fake model %s received %q, and has no answer to it.", call.Model, job.TruncateString(call.UserText, 200))
	for _, known := range facts {
		if strings.Contains(call.UserText, known.question) {
			answer = known.answer
		}
	}
	return fake.Reply{Text: cmp.Or(answerAgentPrompt(call.UserText), answer), Delay: latency}
}
