package engine

import (
	"cmp"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/policy"
)

// The members of a pool are consecutive chain entries. Before each decision they are put in order of preference,
// so that policy.Decide treats them as any other chain.

const (
	// affinityPrefixBytes is how much of a prompt selects its preferred member. Providers cache no shorter prefix.
	affinityPrefixBytes = 2048
	// The preferred member gets a call unless its load exceeds the lowest by this factor and by this many calls.
	affinityLoadFactor = 1.5
	affinityExtraCalls = 4
)

// pool is a group of equal chain entries.
type pool struct {
	// number is unique in the step, and starts at 1.
	number int
	// weights holds the capacity of each member relative to the smallest, by component name.
	weights map[string]float64
}

// newPool weights the members by their concurrency limits, or else by their rate limits, if all of them have one.
func newPool(number int, members []*component) *pool {
	weights := map[string]float64{}
	for _, getLimit := range []func(*component) int{
		func(member *component) int { return member.Limits.Concurrency },
		func(member *component) int { return member.Limits.TPM },
		func(member *component) int { return member.Limits.RPM },
		func(*component) int { return 1 },
	} {
		smallest := slices.MinFunc(members, func(a, b *component) int { return getLimit(a) - getLimit(b) })
		if getLimit(smallest) == 0 {
			continue
		}
		for _, member := range members {
			weights[member.name] = float64(getLimit(member)) / float64(getLimit(smallest))
		}
		break
	}
	return &pool{number: number, weights: weights}
}

// readiness orders the members of a pool by what policy.Decide does with them.
type readiness int

const (
	// unavailable members come first, so that a wait for a later member also ends when one of them recovers.
	unavailable readiness = iota
	callable
	limited
	inBackoff
)

// poolMember is one entry of a pool in one decision.
type poolMember struct {
	entry     *chainEntry
	candidate policy.Candidate
	readiness readiness
	// load is the calls in flight, plus a random fraction that breaks ties, divided by the weight.
	load float64
}

func getReadiness(candidate policy.Candidate, now time.Time) readiness {
	switch {
	case candidate.Attempt.Exhausted || candidate.State == policy.Down || candidate.HasLongWait(now):
		return unavailable
	case candidate.Attempt.NotBefore.After(now):
		return inBackoff
	case candidate.State != policy.Ready:
		return limited
	}
	return callable
}

// orderPools puts the members of each pool in candidates, which has an element for each chain entry of a step, in order
// of preference. It returns the entries in the same order.
func (x *execution) orderPools(stepIndex int, candidates []policy.Candidate, now time.Time) []*chainEntry {
	s := x.pipeline.steps[stepIndex]
	if s.poolCount == 0 {
		return s.entries
	}

	entries := slices.Clone(s.entries)
	for start := 0; start < len(entries); {
		_, end := findPoolBounds(entries, start)
		if end-start > 1 {
			for i, member := range x.orderMembers(stepIndex, entries[start:end], candidates[start:end], now) {
				entries[start+i] = member.entry
				candidates[start+i] = member.candidate
			}
		}
		start = end
	}
	return entries
}

// findPoolBounds returns the range of entries that is the pool of entries[index], or only that entry if it has no pool.
func findPoolBounds(entries []*chainEntry, index int) (start, end int) {
	shared := entries[index].pool
	start = index
	end = index + 1
	for shared != nil && start > 0 && entries[start-1].pool == shared {
		start--
	}
	for shared != nil && end < len(entries) && entries[end].pool == shared {
		end++
	}
	return start, end
}

func (x *execution) orderMembers(stepIndex int, entries []*chainEntry, candidates []policy.Candidate, now time.Time) []poolMember {
	members := make([]poolMember, len(entries))
	for i, entry := range entries {
		members[i] = poolMember{entry: entry, candidate: candidates[i], readiness: getReadiness(candidates[i], now)}
		switch members[i].readiness {
		case callable:
			members[i].load = (float64(entry.controller.CountInFlight()) + rand.Float64()) / entry.pool.weights[entry.name]
		case inBackoff:
			members[i].load = candidates[i].Attempt.NotBefore.Sub(now).Seconds()
		}
	}
	slices.SortStableFunc(members, func(a, b poolMember) int {
		return cmp.Or(cmp.Compare(a.readiness, b.readiness), cmp.Compare(a.load, b.load))
	})

	firstCallable := slices.IndexFunc(members, func(member poolMember) bool { return member.readiness == callable })
	if firstCallable >= 0 {
		preferByPrefix(members[firstCallable:], x.getPromptPrefix(stepIndex, entries[0]))
	}
	return members
}

// preferByPrefix moves the callable member that prefix selects to the front, unless it is much busier than the first.
// It uses rendezvous hashing, so that a member which fails moves only its own prefixes.
func preferByPrefix(members []poolMember, prefix string) {
	if prefix == "" {
		return
	}
	var preferredIndex int
	var highestScore uint64
	for i, member := range members {
		digest := fnv.New64a()
		digest.Write([]byte(member.entry.name))
		digest.Write([]byte(prefix))
		score := rand.NewPCG(digest.Sum64(), 0).Uint64() // FNV alone mixes its input too little
		if member.readiness == callable && score >= highestScore {
			preferredIndex = i
			highestScore = score
		}
	}
	if members[preferredIndex].load <= affinityLoadFactor*members[0].load+affinityExtraCalls {
		members[0], members[preferredIndex] = members[preferredIndex], members[0]
	}
}

// getPromptPrefix returns the first affinityPrefixBytes of what entry would send to a model, or "" if that is shorter.
func (x *execution) getPromptPrefix(stepIndex int, entry *chainEntry) string {
	request, failure := x.buildRequest(stepIndex, entry, nil)
	if failure != nil || !entry.traits.Streams {
		return ""
	}

	var prompt strings.Builder
	for _, name := range []string{"tools", "system", "messages"} {
		source := request.With
		if request.Prompt == nil && !gjson.GetBytes(source, name).Exists() {
			source = request.Input
		}
		prompt.WriteString(gjson.GetBytes(source, name).Raw)
	}
	if request.Prompt != nil {
		prompt.WriteString(*request.Prompt)
	} else if llm.IsString(request.Input) {
		prompt.Write(request.Input)
	}

	if prompt.Len() < affinityPrefixBytes {
		return ""
	}
	return prompt.String()[:affinityPrefixBytes]
}

// awaitWholePool extends a wait for the limit of one member of a pool to the other members that are at their limits.
func (d *stepDecision) awaitWholePool(now time.Time) {
	if len(d.Wait.For) == 0 {
		return
	}
	for i, entry := range d.entries {
		if entry.pool == nil || !slices.Contains(d.Wait.For, d.candidates[i].Name()) {
			continue
		}
		_, end := findPoolBounds(d.entries, i)
		for _, other := range d.candidates[i+1 : end] {
			if getReadiness(other, now) == limited && !slices.Contains(d.Wait.For, other.Name()) {
				d.Wait.For = append(d.Wait.For, other.Name())
			}
		}
	}
}
