package llm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
)

// providerError is the error that the body of a reply reports, in any provider's format.
type providerError struct {
	// isPresent means that the body has an error member. The other fields are also set without one.
	isPresent bool
	// members is the object that has the error's details.
	members gjson.Result
	// message is the error's message, or else the whole body.
	message string
	// codes holds the machine-readable names of the error, in lower case, the most specific first.
	codes []string
}

func parseProviderError(body string, isJSON bool) providerError {
	if !isJSON {
		return providerError{message: body}
	}

	root := gjson.Parse(body)
	if root.IsArray() { // Gemini wraps the error in an array.
		root = root.Get("0")
	}
	errorMember := root.Get("error")
	if errorMember.Type == gjson.Null {
		errorMember = root.Get("choices.0.error") // OpenRouter uses this path if the answer had started.
	}

	reported := providerError{isPresent: true, members: errorMember}
	if errorMember.Str != "" || len(errorMember.Map()) == 0 { // Some vLLM versions put the details at the top level.
		reported.members = root
		reported.isPresent = errorMember.Str != "" || root.Get("object").Str == "error"
	}

	reported.message = cmp.Or(errorMember.Str, reported.members.Get("message").Str, body)
	if upstreamMessage := reported.members.Get("metadata.raw").Str; upstreamMessage != "" {
		reported.message += ": " + upstreamMessage
	}
	for _, path := range []string{"details.error_code", "metadata.reason", "code", "details.#.reason", "type", "status"} {
		for _, code := range reported.members.Get(path).Array() {
			if code.Str != "" {
				reported.codes = append(reported.codes, strings.ToLower(code.Str))
			}
		}
	}
	return reported
}

// hasCode reports whether the error has at least one of codes.
func (e providerError) hasCode(codes ...string) bool {
	return slices.ContainsFunc(e.codes, func(code string) bool { return slices.Contains(codes, code) })
}

// hasPhrase reports whether the message contains at least one of the lower-case phrases. It identifies errors without a code.
func (e providerError) hasPhrase(phrases ...string) bool {
	message := strings.ToLower(e.message[:min(len(e.message), httpclient.MaxErrorBodyBytes)])
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}
