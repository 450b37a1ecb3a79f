package llm

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"github.com/holdfast/holdfast/internal/jsonx"
)

// Reasoning state is what a provider returns with its tool calls and needs back in the next request, such as a signed
// thinking block. It travels in the assistant's message, and only the provider that made it is sent it.

// StateMember is the member of an assistant's message that holds its ProviderState.
const StateMember = "provider_state"

// ChatStateMembers are the members in which providers of the chat API return reasoning state.
var ChatStateMembers = []string{"reasoning_content", "reasoning", "reasoning_details"}

// ProviderState says which provider made the reasoning state of a message.
type ProviderState struct {
	API API `json:"api"`
	// Origin is a result of ComputeOrigin. It is empty if the provider is unknown.
	Origin string `json:"origin,omitzero"`
	// Items holds Anthropic's thinking blocks, or the reasoning items of the Responses API.
	Items []json.RawMessage `json:"items,omitzero"`
}

// ComputeOrigin returns a digest that identifies the server at baseURL to clients without revealing its address.
func ComputeOrigin(baseURL string) string {
	host, port := ParseHost(baseURL)
	digest := sha256.Sum256([]byte(host + ":" + port))
	return fmt.Sprintf("%x", digest[:4])
}

// GetProviderState returns the ProviderState of a message, which is zero if it has none.
func GetProviderState(message Fields) (state ProviderState) {
	if message[StateMember] != nil {
		_ = jsonx.Unmarshal(message[StateMember], &state) // A malformed state is not sent to any provider.
	}
	return state
}

// IsFrom reports whether the provider of api at origin can read s.
func (s ProviderState) IsFrom(api API, origin string) bool {
	return s.API == api && (s.Origin == "" || s.Origin == origin)
}

// ToMembers returns the members of a message that has s.
func (s ProviderState) ToMembers() Fields {
	encoded, _ := jsonx.Marshal(s) // The items come from valid JSON.
	return Fields{StateMember: encoded}
}

// stateTokenPrefix distinguishes a state token from a provider's own encrypted reasoning.
const stateTokenPrefix = "holdfast:"

// portableState is the content of a state token.
type portableState struct {
	Members Fields `json:"members,omitzero"`
	// ExtraContent holds MessageToolCall.ExtraContent by the id of its call.
	ExtraContent Fields `json:"extra_content,omitzero"`
}

// EncodeStateToken returns the reasoning state of answer as opaque text, which a client of another API can send back
// in place of that API's own encrypted reasoning. It returns "" if answer has no state.
func EncodeStateToken(answer Answer) string {
	if len(answer.State) == 0 {
		return ""
	}
	state := portableState{Members: answer.State, ExtraContent: Fields{}}
	for _, call := range answer.ToolCalls {
		if call.ExtraContent != nil {
			state.ExtraContent[call.ID] = call.ExtraContent
		}
	}
	encoded, _ := jsonx.Marshal(state) // The members come from valid JSON.
	return stateTokenPrefix + base64.StdEncoding.EncodeToString(encoded)
}

// AssistantTurn collects the content, tool calls and reasoning state that a client sends as separate blocks or items.
type AssistantTurn struct {
	Parts     []Fields
	ToolCalls []MessageToolCall
	// NativeMembers holds the members of the message that only the client's API has.
	NativeMembers Fields

	state        ProviderState
	stateMembers Fields
	extraContent Fields
}

// AddReasoning adds a reasoning block or item of api, whose encrypted part is encryptedText. That may be a state token.
func (t *AssistantTurn) AddReasoning(api API, item Fields, encryptedText string) {
	added := ProviderState{API: api, Items: []json.RawMessage{item.Encode()}}
	if token, ok := strings.CutPrefix(encryptedText, stateTokenPrefix); ok {
		var portable portableState
		decoded, _ := base64.StdEncoding.DecodeString(token)
		_ = jsonx.Unmarshal(decoded, &portable) // A damaged token counts as no state.
		added = GetProviderState(portable.Members)
		t.stateMembers = portable.Members
		t.extraContent = portable.ExtraContent
	}

	if t.state.API == added.API && t.state.Origin == added.Origin {
		added.Items = append(t.state.Items, added.Items...)
	}
	t.state = added
}

// BuildMessage returns the turn as a chat message, or nil if it has neither content nor tool calls.
func (t *AssistantTurn) BuildMessage(api API) Fields {
	if len(t.Parts)+len(t.ToolCalls) == 0 {
		return nil
	}
	message := NewMessage("assistant", EncodeContent(t.Parts))
	message.SetNative(api, t.NativeMembers)
	if t.state.API != "" {
		maps.Copy(message, maps.Clone(t.stateMembers).MoveMembers(ChatStateMembers...))
		maps.Copy(message, t.state.ToMembers())
	}

	for i := range t.ToolCalls {
		t.ToolCalls[i].ExtraContent = t.extraContent[t.ToolCalls[i].ID]
	}
	if len(t.ToolCalls) > 0 {
		message["tool_calls"] = EncodeToolCalls(t.ToolCalls)
	}
	return message
}
