package openai

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// maxChoiceCount is the highest value of the parameter n.
const maxChoiceCount = 128

// EnableStreaming implements llm.Codec.
func (c *Codec) EnableStreaming(chat *llm.Chat, request *httpclient.Request) llm.StreamDecoder {
	members := `"stream":true`
	if chat.UseFeature(llm.FeatureStreamOptions) {
		members += `,"stream_options":{"include_usage":true}`
	}
	request.Body = llm.AppendMembers(request.Body, members)
	return &streamDecoder{origin: c.origin}
}

// streamDecoder implements llm.StreamDecoder.
type streamDecoder struct {
	origin string
	// members holds the latest value of each member of a chunk other than its choices.
	members llm.Fields
	choices []*streamedChoice
	// textPattern is the pattern of the last chunk that was parsed.
	textPattern textChunkPattern
}

// streamedChoice is one choice as far as it has arrived.
type streamedChoice struct {
	// members holds the latest value of each member of the choice other than its delta and logprobs.
	members           llm.Fields
	message, logprobs llm.MergedObject
	calls             []*streamedCall
}

type streamedCall struct {
	// index is the call's index in the stream, which some servers omit or never increase.
	index     int64
	id, name  string
	arguments strings.Builder
	others    llm.MergedObject
}

// DecodeEvent implements llm.StreamDecoder.
func (d *streamDecoder) DecodeEvent(data string) llm.Delta {
	if text, isMatch := d.textPattern.matchChunk(data); isMatch {
		return llm.Delta{Text: text, ByteCount: d.choices[0].appendText(text)}
	}
	delta := d.parseChunk(data)
	d.textPattern = newTextChunkPattern(data, delta)
	return delta
}

func (d *streamDecoder) parseChunk(data string) (delta llm.Delta) {
	if data == "[DONE]" {
		return llm.Delta{IsLast: true}
	}
	if !gjson.Valid(data) {
		return llm.Delta{ErrorBody: llm.MalformedEventError}
	}

	for name, value := range gjson.Parse(data).ForEach {
		switch {
		case value.Type == gjson.Null, name.Str == "id", name.Str == "created", name.Str == "model", name.Str == "obfuscation":
		case name.Str == "error", name.Str == "object" && value.Str == "error":
			return llm.Delta{ErrorBody: data}
		case name.Str == "choices":
			for _, choice := range value.ForEach {
				d.addChoice(choice, &delta)
			}
		case name.Str != "object":
			setMember(&d.members, name.Str, value)
		}
	}
	return delta
}

// setMember stores value in fields, which it creates if necessary. It does not allocate if the member is unchanged.
func setMember(fields *llm.Fields, name string, value gjson.Result) {
	if *fields == nil {
		*fields = llm.Fields{}
	}
	if string((*fields)[name]) != value.Raw {
		(*fields)[name] = json.RawMessage(value.Raw)
	}
}

func (d *streamDecoder) addChoice(encoded gjson.Result, delta *llm.Delta) {
	index := int(encoded.Get("index").Int())
	if index < 0 || index >= maxChoiceCount {
		return
	}
	for len(d.choices) <= index {
		d.choices = append(d.choices, &streamedChoice{})
	}

	choice := d.choices[index]
	for name, value := range encoded.ForEach {
		switch {
		case value.Type == gjson.Null, name.Str == "index", value.Raw == `""`:
		case name.Str == "delta":
			text := choice.addDelta(value, delta)
			if index == 0 {
				delta.Text += text
			}
		case name.Str == "logprobs":
			for member, items := range value.ForEach {
				delta.ByteCount += choice.logprobs.MergeMember(member.Str, items)
			}
		default:
			setMember(&choice.members, name.Str, value)
		}
	}
}

// addDelta adds the members of a chunk's delta to c and their size to delta. It returns their text.
func (c *streamedChoice) addDelta(encoded gjson.Result, delta *llm.Delta) (text string) {
	for name, value := range encoded.ForEach {
		switch {
		case value.Type == gjson.Null, name.Str == "role":
		case name.Str == "content":
			text = llm.JoinText(value)
			delta.ByteCount += c.appendText(text)
		case name.Str == "tool_calls":
			for _, call := range value.Array() {
				c.addCall(call)
			}
			delta.ByteCount += len(value.Raw)
		case name.Str == "function_call":
			c.addCall(gjson.Parse(`{"function":` + value.Raw + `}`))
			delta.ByteCount += len(value.Raw)
		default:
			delta.ByteCount += c.message.MergeMember(name.Str, value)
		}
	}
	return text
}

func (c *streamedChoice) appendText(text string) (byteCount int) {
	return c.message.MergeMember("content", gjson.Result{Type: gjson.String, Str: text})
}

func (c *streamedChoice) addCall(encoded gjson.Result) {
	index := encoded.Get("index").Int()
	id := encoded.Get("id").Str
	name := encoded.Get("function.name").Str
	var call *streamedCall
	for _, candidate := range slices.Backward(c.calls) {
		if candidate.index == index {
			call = candidate
			break
		}
	}
	hasOtherID := call != nil && id != "" && call.id != "" && id != call.id
	if call == nil || name != "" && (hasOtherID || id == "" && call.name != "" && llm.IsJSONObject(call.arguments.String())) {
		call = &streamedCall{index: index}
		c.calls = append(c.calls, call)
	}

	call.id = cmp.Or(call.id, id)
	call.name = cmp.Or(call.name, name)
	call.arguments.WriteString(encoded.Get("function.arguments").String())
	for member, value := range encoded.Get("custom").ForEach {
		call.others.GetObject("custom").MergeMember(member.Str, value)
	}
	if extraContent := encoded.Get("extra_content"); extraContent.IsObject() {
		call.others.MergeMember("extra_content", extraContent)
	}
}

// GetPrelude implements llm.StreamDecoder.
func (d *streamDecoder) GetPrelude() llm.Extras {
	reasoning := d.choices[0].message.BuildFields("content").MoveMembers(llm.ChatStateMembers...)
	return llm.Extras{API: llm.APIChat, Origin: d.origin, Message: reasoning}
}

// BuildReply implements llm.StreamDecoder.
func (d *streamDecoder) BuildReply() (body []byte, isWhole bool) {
	choices := make([]llm.Fields, len(d.choices))
	for i, choice := range d.choices {
		if choice.members["finish_reason"] == nil {
			return nil, false
		}
		choices[i] = choice.members
		choices[i]["message"] = choice.buildMessage().Encode()
		if logprobs := choice.logprobs.BuildFields(); len(logprobs) > 0 {
			choices[i]["logprobs"] = logprobs.Encode()
		}
	}

	reply := llm.Fields{"choices": llm.EncodeObjects(choices)}
	maps.Copy(reply, d.members)
	return reply.Encode(), len(choices) > 0
}

func (c *streamedChoice) buildMessage() llm.Fields {
	message := c.message.BuildFields()
	message["role"] = jsonx.String("assistant")
	calls := make([]llm.Fields, len(c.calls))
	for i, call := range c.calls {
		calls[i] = call.others.BuildFields()
		calls[i]["id"] = jsonx.String(call.id)
		calls[i]["function"] = llm.Fields{"name": jsonx.String(call.name), "arguments": jsonx.String(call.arguments.String())}.Encode()
	}
	if len(calls) > 0 {
		message["tool_calls"] = llm.EncodeObjects(calls)
	}
	return message
}
