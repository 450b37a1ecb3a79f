package llm

import (
	"net/http"
	"regexp"
	"sync/atomic"
	"time"
)

// Feature is a form of request that some servers refuse, and that has an equivalent without it. If a server refuses one,
// the request is sent again without it, so that no list of model names has to be current. Values combine as a bit set.
type Feature uint

const (
	// FeatureStreaming is a streamed reply.
	FeatureStreaming Feature = 1 << iota
	// FeatureStreamOptions asks a stream of the chat API for its usage, which some servers report unasked.
	FeatureStreamOptions
	// FeatureChatAPI is the chat API, where the component names no API.
	FeatureChatAPI
	// FeatureResponsesAPI is the Responses API, where the component names no API.
	FeatureResponsesAPI
	// FeatureEnforcedSchema is a schema that the provider enforces. The equivalent asks for it in words.
	FeatureEnforcedSchema
	// FeatureForcedTool is a tool_choice that demands a call. The equivalent asks for it in words.
	FeatureForcedTool
	// FeatureDisabledThinking turns Anthropic's thinking off. The equivalent is the lowest effort.
	FeatureDisabledThinking
	// FeatureEffort is Anthropic's effort.
	FeatureEffort
	// FeatureReasoningState is the reasoning state of earlier turns.
	FeatureReasoningState
	// FeatureOmittedReasoning is an assistant's message without reasoning_content. The equivalent has an empty one.
	FeatureOmittedReasoning
)

// serverFeatures are the features whose refusal says something about the server, and not only about one request.
const serverFeatures = FeatureStreaming | FeatureStreamOptions | FeatureChatAPI | FeatureResponsesAPI

// UseFeature reports whether the request may use feature, and records that it does.
func (c *Chat) UseFeature(feature Feature) bool {
	if c.refusedFeatures&feature != 0 {
		return false
	}
	c.usedFeatures |= feature
	return true
}

// findRefusedFeature returns the one of usedFeatures that a reply with status and error e refuses, or zero.
func (e providerError) findRefusedFeature(status int, usedFeatures Feature) Feature {
	isInvalid := status == http.StatusBadRequest || status == http.StatusUnprocessableEntity || status == http.StatusNotImplemented
	isUnrouted := status == http.StatusNotFound || status == http.StatusMethodNotAllowed
	parameter := e.members.Get("param").Str
	for _, refusal := range []struct {
		feature   Feature
		isRefused bool
	}{
		{feature: FeatureResponsesAPI, isRefused: isUnrouted && !e.hasCode("model_not_found")},
		{feature: FeatureChatAPI, isRefused: (isInvalid || isUnrouted) && e.hasPhrase("v1/responses", "responses api")},
		{feature: FeatureOmittedReasoning, isRefused: isInvalid && e.hasPhrase("reasoning_content")},
		{feature: FeatureForcedTool, isRefused: isInvalid && e.hasPhrase("tool_choice", "tool choice")},
		{feature: FeatureEnforcedSchema, isRefused: isInvalid && e.hasPhrase("json_schema", "response_format", "output_config.format")},
		{feature: FeatureDisabledThinking, isRefused: isInvalid && e.hasPhrase("thinking")},
		{feature: FeatureEffort, isRefused: isInvalid && e.hasPhrase("effort")},
		{feature: FeatureReasoningState, isRefused: isInvalid && e.hasPhrase("thinking", "signature", "encrypted", "reasoning")},
		{feature: FeatureStreamOptions, isRefused: isInvalid && e.hasPhrase("stream_options")},
		{feature: FeatureStreaming, isRefused: isInvalid && (parameter == "stream" || streamWordPattern.MatchString(e.message))},
	} {
		if refusal.isRefused && usedFeatures&refusal.feature != 0 {
			return refusal.feature
		}
	}
	return 0
}

var streamWordPattern = regexp.MustCompile(`(?i)\bstream`)

// refusalCache holds the serverFeatures that a server has recently refused. The zero value holds none.
type refusalCache struct {
	latest atomic.Pointer[cachedRefusals]
}

type cachedRefusals struct {
	features  Feature
	expiresAt time.Time
}

func (c *refusalCache) getFeatures() Feature {
	latest := c.latest.Load()
	if latest == nil || time.Now().After(latest.expiresAt) {
		return 0
	}
	return latest.features
}

// addFeatures restarts the time for which refusals are remembered, unless features are all known.
func (c *refusalCache) addFeatures(features Feature) {
	const lifetime = 10 * time.Minute
	known := c.getFeatures()
	if features&serverFeatures&^known != 0 {
		c.latest.Store(&cachedRefusals{features: known | features&serverFeatures, expiresAt: time.Now().Add(lifetime)})
	}
}
