package anthropic

import (
	"encoding/json"
	"maps"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/httpclient"
	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
)

// EnableStreaming implements llm.Codec.
func (c *Codec) EnableStreaming(_ *llm.Chat, request *httpclient.Request) llm.StreamDecoder {
	request.Body = llm.AppendMembers(request.Body, `"stream":true`)
	if c.isVertex {
		streamURL := *request.URL
		streamURL.Path = strings.TrimSuffix(streamURL.Path, VertexMethod) + ":streamRawPredict"
		streamURL.RawPath = ""
		request.URL = &streamURL
	}
	return &streamDecoder{message: llm.Fields{}, usage: llm.Fields{}, blocksByIndex: map[int64]*llm.MergedObject{}}
}

// streamDecoder implements llm.StreamDecoder.
type streamDecoder struct {
	message, usage llm.Fields
	blocks         []*llm.MergedObject
	blocksByIndex  map[int64]*llm.MergedObject
	hasStopped     bool
}

// DecodeEvent implements llm.StreamDecoder.
func (d *streamDecoder) DecodeEvent(data string) llm.Delta {
	if !gjson.Valid(data) {
		return llm.Delta{ErrorBody: llm.MalformedEventError}
	}

	event := gjson.Parse(data)
	switch event.Get("type").Str {
	case "content_block_delta":
		return d.mergeBlock(event.Get("index").Int(), event.Get("delta"), "type")
	case "content_block_start":
		delta := d.mergeBlock(event.Get("index").Int(), event.Get("content_block"), "")
		delta.ByteCount = max(delta.ByteCount, 1)
		return delta
	case "message_start":
		d.mergeMessage(event.Get("message"), event.Get("message.usage"))
	case "message_delta":
		d.mergeMessage(event.Get("delta"), event.Get("usage"))
		maps.Copy(d.message, llm.CollectOtherMembers(event, "type", "delta", "usage"))
	case "message_stop":
		d.hasStopped = true
		return llm.Delta{IsLast: true}
	case "error":
		return llm.Delta{ErrorBody: data}
	}
	return llm.Delta{}
}

// mergeMessage replaces members of the message and of its usage, whose counts are cumulative.
func (d *streamDecoder) mergeMessage(members, usage gjson.Result) {
	maps.Copy(d.message, llm.CollectOtherMembers(members))
	maps.Copy(d.usage, llm.CollectOtherMembers(usage))
}

// mergeBlock adds members, except for ignoredName, to the block at index.
func (d *streamDecoder) mergeBlock(index int64, members gjson.Result, ignoredName string) (delta llm.Delta) {
	block := d.blocksByIndex[index]
	if block == nil {
		block = &llm.MergedObject{}
		d.blocksByIndex[index] = block
		d.blocks = append(d.blocks, block)
	}

	for name, value := range members.ForEach {
		switch name.Str {
		case ignoredName:
		case "citation":
			delta.ByteCount += block.MergeMember("citations", gjson.Parse("["+value.Raw+"]"))
		case "text":
			delta.Text = value.Str
			delta.ByteCount += block.MergeMember(name.Str, value)
		default:
			delta.ByteCount += block.MergeMember(name.Str, value)
		}
	}
	return delta
}

// buildBlock returns a block in its unstreamed form. Arguments that are not valid JSON become a string.
func buildBlock(block *llm.MergedObject) json.RawMessage {
	fields := block.BuildFields()
	arguments := llm.DecodeString(fields.Remove("partial_json"))
	if llm.IsJSONObject(arguments) {
		fields["input"] = json.RawMessage(arguments)
	} else if arguments != "" {
		fields["input"] = jsonx.String(arguments)
	}
	return fields.Encode()
}

// GetPrelude implements llm.StreamDecoder.
func (d *streamDecoder) GetPrelude() llm.Extras {
	prelude := llm.Extras{API: llm.APIMessages}
	for _, block := range d.blocks {
		encoded := buildBlock(block)
		if isExtraBlock(encoded) {
			prelude.Items = append(prelude.Items, encoded)
		}
	}
	return prelude
}

// BuildReply implements llm.StreamDecoder.
func (d *streamDecoder) BuildReply() (body []byte, isWhole bool) {
	if !d.hasStopped || d.message["stop_reason"] == nil {
		return nil, false
	}
	blocks := make([]json.RawMessage, len(d.blocks))
	for i, block := range d.blocks {
		blocks[i] = buildBlock(block)
	}
	d.message["content"] = llm.EncodeList(blocks...)
	d.message["usage"] = d.usage.Encode()
	return d.message.Encode(), true
}
