package consumer

import "sync"

// goroutinePool runs functions on as few goroutines as possible without letting one function delay another. A goroutine
// that takes a function first activates another goroutine if more functions are pending. So each function that blocks gets
// its own goroutine, and functions that do not block run consecutively, on a stack that has already grown.
// The zero value is ready to use.
type goroutinePool struct {
	mu      sync.Mutex
	pending []func()
	// idle holds the command channel of each goroutine that waits for work.
	idle []chan poolCommand
	// isActivating means that a goroutine has been started or resumed, and has not yet examined pending.
	isActivating bool
	isClosed     bool
}

// poolCommand tells an idle goroutine what to do.
type poolCommand int

const (
	resumeGoroutine poolCommand = iota
	exitGoroutine
)

// submitFunc runs function on another goroutine. It never blocks.
func (p *goroutinePool) submitFunc(function func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = append(p.pending, function)
	p.activateGoroutine()
}

// activateGoroutine resumes the most recently idle goroutine or starts one, unless one is already activating. It requires p.mu.
func (p *goroutinePool) activateGoroutine() {
	if p.isActivating {
		return
	}
	p.isActivating = true

	lastIndex := len(p.idle) - 1
	if lastIndex < 0 {
		go p.runGoroutine()
		return
	}
	p.idle[lastIndex] <- resumeGoroutine
	p.idle = p.idle[:lastIndex]
}

func (p *goroutinePool) runGoroutine() {
	commands := make(chan poolCommand, 1)
	for {
		p.mu.Lock()
		p.isActivating = false
		for len(p.pending) > 0 {
			function := p.pending[0]
			p.pending[0] = nil // the backing array must not keep the function in memory
			p.pending = p.pending[1:]
			if len(p.pending) > 0 {
				p.activateGoroutine()
			}
			p.mu.Unlock()
			function()
			p.mu.Lock()
		}

		if p.isClosed {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, commands)
		p.mu.Unlock()

		command := <-commands
		if command == exitGoroutine {
			return
		}
	}
}

// stopIdleGoroutines makes the goroutines that are waiting for work exit.
func (p *goroutinePool) stopIdleGoroutines() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, commands := range p.idle {
		commands <- exitGoroutine
	}
	p.idle = nil
}

// close makes every goroutine exit as soon as no function is pending. Functions that are submitted later still run.
func (p *goroutinePool) close() {
	p.mu.Lock()
	p.isClosed = true
	p.mu.Unlock()
	p.stopIdleGoroutines()
}
