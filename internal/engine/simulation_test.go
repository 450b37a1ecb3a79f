package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/engine"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

// simulation is one random pipeline, with the calls that its components have received for the current job.
type simulation struct {
	t            *testing.T
	seed         uint64
	cfg          config.Config
	steps        []config.Step
	engine       *engine.Engine
	breakerStore *memoryStateStore[breakers.Status]

	mu         sync.Mutex
	callCounts map[entryKey]callCounters
	// answeredBy holds the entry that answered each step, and savedOutputs each step's stored output, by step name.
	answeredBy   map[string]entryKey
	savedOutputs map[string]string
}

// entryKey identifies one component in one chain of one step.
type entryKey struct{ step, agent, component string }

// getOutput returns the JSON output of a successful call, which is different for every entry.
func (k entryKey) getOutput() string { return strconv.Quote(fmt.Sprint(k)) }

// callCounters counts the calls to one entry. total includes probes and throttled calls, and the others do not.
type callCounters struct{ total, attempts, repairs int }

func pickRandom[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func newSimulation(t *testing.T, seed uint64) *simulation {
	sim := &simulation{t: t, seed: seed, breakerStore: newMemoryStateStore[breakers.Status]()}
	random := rand.New(rand.NewPCG(seed, 0))

	var cfg config.Config
	cfg.Components = sim.generateComponents(random)
	cfg.Agents = generateAgents(random, len(cfg.Components))
	sim.steps = generateSteps(random, len(cfg.Components), cfg.Agents)
	maxWait := pickRandom(random, 0, 5*time.Second, 30*time.Second)
	cfg.Pipelines = map[string]config.Pipeline{testPipeline: {Steps: sim.steps, MaxWait: &maxWait}}

	var err error
	sim.cfg, err = cfg.Normalize()
	if err == nil {
		sim.engine, err = engine.New(sim.cfg, newSharedState(sim.breakerStore))
	}
	if err != nil {
		t.Fatalf("seed %d: %v", seed, err)
	}
	return sim
}

func (sim *simulation) generateComponents(random *rand.Rand) map[string]config.Component {
	components := map[string]config.Component{}
	for i := range 2 + random.IntN(5) {
		handler := scriptedHandler{
			sim:    sim,
			name:   fmt.Sprint("c", i),
			role:   pickRandom(random, job.RoleModel, job.RoleTool),
			script: pickRandom(random, "o", "oooe", "ooeetbfhp", "e", "f", "h", "ob", "b", "oot", "t", "oooooeer"),
		}
		components[handler.name] = config.Component{
			Handler: handler,
			Breaker: generateBreaker(random),
			Retry:   policy.Retry{Attempts: 1 + random.IntN(3), MinWait: 200 * time.Millisecond, MaxWait: time.Second},
		}
	}
	return components
}

func generateBreaker(random *rand.Rand) breakers.Settings {
	return breakers.Settings{Failures: pickRandom(random, 1, 3, 100), Cooldown: pickRandom(random, 2*time.Second, 10*time.Second)}
}

func generateChain(random *rand.Rand, componentCount int) (chain []config.Choice) {
	for _, index := range random.Perm(componentCount)[:pickRandom(random, 1, 1, 2)] {
		chain = append(chain, config.Choice{Component: fmt.Sprint("c", index)})
	}
	return chain
}

// generateAgents gives each agent its own name as its prompt, so that a handler can tell which agent calls it.
func generateAgents(random *rand.Rand, componentCount int) (agents []config.Agent) {
	for i := range random.IntN(7) {
		name := fmt.Sprint("a", i)
		agents = append(agents, config.Agent{
			Name:    name,
			Can:     pickRandom(random, []string{"x"}, []string{"x", "y"}, []string{"y"}),
			Use:     generateChain(random, componentCount),
			Prompt:  name,
			Timeout: pickRandom(random, 0, 500500*time.Microsecond, 3000500*time.Microsecond),
			Breaker: generateBreaker(random),
		})
	}
	return agents
}

func generateSteps(random *rand.Rand, componentCount int, agents []config.Agent) (steps []config.Step) {
	for i := range 1 + random.IntN(5) {
		step := config.Step{Name: fmt.Sprint("s", i), Optional: random.IntN(2) == 0}
		if len(agents) > 0 && random.IntN(3) > 0 {
			step.Needs = pickRandom(random, pickRandom(random, agents...).Can...)
		} else {
			step.Use = generateChain(random, componentCount)
		}

		if random.IntN(2) == 0 {
			step.After = []string{}
			for _, earlierIndex := range random.Perm(i)[:random.IntN(i+1)] {
				step.After = append(step.After, steps[earlierIndex].Name)
			}
		}
		steps = append(steps, step)
	}
	return steps
}

// reportErrorf marks the test as failed, and adds the seed to the message.
func (sim *simulation) reportErrorf(format string, args ...any) {
	sim.t.Helper()
	sim.t.Errorf("seed %d: %s", sim.seed, fmt.Sprintf(format, args...))
}

func (sim *simulation) getStepIndex(stepName string) int {
	return slices.IndexFunc(sim.steps, func(step config.Step) bool { return step.Name == stepName })
}

// listDependencies returns the names of the steps that a step waits for, directly or transitively.
func (sim *simulation) listDependencies(stepName string) (names []string) {
	index := sim.getStepIndex(stepName)
	after := sim.steps[index].After
	for _, earlier := range sim.steps[:index] {
		if after == nil || slices.Contains(after, earlier.Name) {
			names = append(names, earlier.Name)
			names = append(names, sim.listDependencies(earlier.Name)...)
		}
	}
	return names
}

// The behaviours of a scripted call. A script is a string of them.
const (
	behaviourOK            = 'o'
	behaviourServerError   = 'e'
	behaviourThrottle      = 't'
	behaviourInvalidOutput = 'b'
	behaviourFallback      = 'f'
	behaviourReject        = 'r'
	behaviourHang          = 'h'
	behaviourPanic         = 'p'
)

// scriptedHandler is a component that draws the behaviour of each call at random from script.
type scriptedHandler struct {
	sim    *simulation
	name   string
	role   job.Role
	script string
}

func (h scriptedHandler) Traits() handlers.Traits {
	return handlers.Traits{Kind: "scripted", Role: h.role, Preset: "llm", Timeout: time.Second}
}

func (h scriptedHandler) Open(*slog.Logger) (handlers.Caller, error) { return h, nil }

func (h scriptedHandler) Close() error { return nil }

func (h scriptedHandler) Call(ctx context.Context, request *handlers.Request) (handlers.Reply, error) {
	key := entryKey{step: request.Step, component: h.name}
	if request.Prompt != nil {
		key.agent = *request.Prompt
	}
	behaviour, latency := h.beginCall(key, request)
	select {
	case <-time.After(latency):
	case <-ctx.Done():
		return handlers.Reply{}, ctx.Err()
	}

	switch behaviour {
	case behaviourPanic:
		panic("scripted")
	case behaviourServerError:
		return handlers.Reply{}, &job.Failure{Verdict: job.Retry, Unhealthy: true, Status: 503}
	case behaviourThrottle:
		return handlers.Reply{}, &job.Failure{Verdict: job.Throttled, Status: 429, Wait: 2 * time.Second}
	case behaviourInvalidOutput:
		return handlers.Reply{}, &job.Failure{Verdict: job.Repair}
	case behaviourFallback:
		return handlers.Reply{}, &job.Failure{Verdict: job.Fallback, Status: 404}
	case behaviourReject:
		return handlers.Reply{}, &job.Failure{Verdict: job.Reject, Status: 400}
	case behaviourOK:
	}

	h.sim.mu.Lock()
	defer h.sim.mu.Unlock()
	h.sim.answeredBy[key.step] = key
	return handlers.Reply{Output: json.RawMessage(key.getOutput())}, nil
}

// beginCall checks that the call may start, counts it, and draws its behaviour and latency.
func (h scriptedHandler) beginCall(key entryKey, request *handlers.Request) (behaviour byte, latency time.Duration) {
	sim := h.sim
	breakerState, _ := sim.engine.GetControllers()[h.name].GetBreakerState(time.Now())
	sim.mu.Lock()
	defer sim.mu.Unlock()
	sim.checkCallOrder(key, request)

	counters := sim.callCounts[key]
	hash := fnv.New64()
	_, _ = fmt.Fprint(hash, request.JobID, key, counters.total)
	random := rand.New(rand.NewPCG(sim.seed, hash.Sum64()))
	behaviour = pickRandom(random, []byte(h.script)...)
	latency = time.Duration(1+random.IntN(300)) * time.Millisecond
	if behaviour == behaviourHang {
		latency = time.Hour
	}

	counters.total++
	switch {
	case behaviour == behaviourThrottle || breakerState == breakers.HalfOpen:
	case behaviour == behaviourInvalidOutput:
		counters.repairs++
	default:
		counters.attempts++
	}
	sim.callCounts[key] = counters
	return behaviour, latency
}
