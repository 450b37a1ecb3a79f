package llm

import (
	"encoding/json"
	"math"
	"slices"

	"github.com/tidwall/gjson"
)

// parameterTests maps each request parameter of OpenAI, Anthropic and the common compatible servers to the test of its value.
var parameterTests = func() map[string]valueTest {
	tests := map[string]valueTest{}
	add := func(test valueTest, names ...string) {
		for _, name := range names {
			tests[name] = test
		}
	}

	// NewChat validates, replaces or ignores these.
	add(isAnyValue, "messages", "system", "model", "stream", "stream_options", "max_tokens", "max_completion_tokens")
	// These names are too specific to be a column of a data set.
	add(isAnyValue,
		"response_format", "tool_choice", "parallel_tool_calls", "logit_bias", "top_logprobs", "top_p", "frequency_penalty",
		"presence_penalty",
		"reasoning_effort", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options",
		"web_search_options",
		// Anthropic
		"stop_sequences", "output_config", "cache_control", "inference_geo", "context_management", "mcp_servers", "billing_policy",
		// vLLM, SGLang, llama.cpp and Ollama
		"top_k", "min_p", "top_a", "typical_p", "repetition_penalty", "repeat_penalty", "repeat_last_n", "length_penalty", "min_tokens",
		"n_predict", "n_keep", "n_probs", "num_ctx", "keep_alive", "mirostat", "mirostat_tau", "mirostat_eta",
		"dynatemp_range", "dynatemp_exponent",
		"dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers", "xtc_probability",
		"xtc_threshold",
		"stop_token_ids", "ignore_eos", "include_stop_str_in_output", "skip_special_tokens", "use_beam_search", "truncate_prompt_tokens",
		"prompt_logprobs", "cache_prompt", "cache_salt", "add_generation_prompt", "continue_final_message", "chat_template_kwargs",
		"mm_processor_kwargs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs",
		"separate_reasoning",
		// Hosted servers
		"include_reasoning", "reasoning_format", "enable_thinking", "thinking_budget", "random_seed", "safe_prompt", "prompt_mode",
		"search_parameters", "search_domain_filter", "search_recency_filter", "extra_body")

	add(isNumberBetween(0, 5), "temperature")
	add(isIntegerBetween(1, 128), "n")
	add(isIntegerBetween(math.Inf(-1), math.Inf(1)), "seed")
	add(gjson.Result.IsBool, "store", "logprobs", "think")
	add(isString, "user")
	add(isAnyOf(isString, isListOf(isString)), "stop")
	add(isOneOf("low", "medium", "high"), "verbosity")
	add(isOneOf("standard", "fast"), "speed")
	add(isListOf(isOneOf("text", "audio", "image")), "modalities")
	add(isListOf(hasMember("type", "function")), "tools")
	add(isListOf(hasMember("name")), "functions")
	add(isAnyOf(isOneOf("none", "auto"), hasOnlyMembers("name")), "function_call")
	add(hasOnlyMembers("type", "content"), "prediction")
	add(hasOnlyMembers("voice", "format"), "audio")
	add(hasMember("model"), "moderation")
	add(hasMember("type", "budget_tokens"), "thinking")
	add(isAnyOf(hasPrefix("container_"), hasOnlyMembers("id", "skills")), "container")
	add(hasSubstring("::="), "grammar")
	// OpenRouter
	add(hasMember("effort", "max_tokens", "exclude", "enabled"), "reasoning")
	add(hasMember("order", "only", "ignore", "sort", "allow_fallbacks", "require_parameters", "data_collection", "zdr",
		"quantizations", "max_price"), "provider")
	add(isListOf(hasSubstring("/")), "models")
	add(isListOf(isOneOf("middle-out")), "transforms")
	add(isListOf(hasMember("id")), "plugins")
	return tests
}()

// isParameter reports whether a field of a chat request is a request parameter. A null counts as one,
// because it unsets the parameter and is not sent.
func isParameter(name string, fields Fields) bool {
	if name == "metadata" { // OpenAI accepts it only for a stored completion, and data sets often have such a column.
		return string(fields["store"]) == "true"
	}
	test, isKnown := parameterTests[name]
	if !isKnown {
		return false
	}
	return name == "messages" || string(fields[name]) == "null" || test(gjson.ParseBytes(fields[name]))
}

// isMessageMember reports whether a member of a message object is part of the conversation.
func isMessageMember(name string, message Fields) bool {
	switch name {
	case "role", "content", "name", "tool_call_id", "cache_control":
		return true
	case "tool_calls", "function_call", "refusal", "audio", "prefix", "partial",
		"reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content", StateMember:
		return string(message["role"]) == `"assistant"`
	}
	return false
}

// isPartMember reports whether a member of a content part is part of the conversation.
func isPartMember(name, partType string) bool {
	switch name {
	case "type", partType, "cache_control", "prompt_cache_breakpoint":
		return true
	}
	// The members of other types of part differ between servers.
	return !slices.Contains([]string{"text", "refusal", "image_url", "input_audio", "file", "audio_url", "video_url"}, partType)
}

// IsDefaultValue reports whether a parameter of the chat API asks only for what every provider does without it.
func IsDefaultValue(name string, value json.RawMessage) bool {
	switch name + "=" + string(value[:min(len(value), 16)]) {
	case `n=1`, `store=false`, `logprobs=false`, `top_logprobs=0`, `logit_bias={}`, `metadata={}`, `stop=[]`, `stop=""`,
		`modalities=["text"]`, `verbosity="medium"`:
		return true
	}
	return false
}
