package responses

import (
	"encoding/json"
	"maps"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/jsonx"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/job"
)

// Status is the state of a response.
type Status string

// The states of a response. EncodeResponse changes StatusCompleted to "incomplete" for a truncated answer.
const (
	StatusQueued     Status = "queued"
	StatusInProgress Status = "in_progress"
	StatusCompleted  Status = "completed"
	StatusFailed     Status = "failed"
	StatusCancelled  Status = "cancelled"
)

var emptyList = json.RawMessage("[]")

// Parameters holds the members of a request that its response repeats.
type Parameters llm.Fields

// GetParameters returns the Parameters of chat, a result of DecodeRequest. ok is false if chat is any other request.
func GetParameters(chat llm.Fields) (parameters Parameters, ok bool) {
	native := llm.GetNative(chat[llm.Native], llm.APIResponses)
	translated, err := translateParameters(maps.Clone(chat), native)
	if native == nil || err != nil {
		return nil, false
	}

	parameters = Parameters{
		"instructions": llm.Null, "max_output_tokens": llm.Null, "previous_response_id": llm.Null, "temperature": llm.Null, "top_p": llm.Null,
		"background": json.RawMessage("false"), "parallel_tool_calls": json.RawMessage("true"), "metadata": json.RawMessage("{}"),
		"tool_choice": jsonx.String("auto"), "tools": emptyList, "text": json.RawMessage(`{"format":{"type":"text"}}`),
	}
	translated["instructions"] = chat["system"]
	maps.Copy(parameters, translated.RemoveNulls().MoveMembers(knownResponseMembers...))
	return parameters, true
}

// IsBackground reports whether the response continues without its client.
func (p Parameters) IsBackground() bool { return string(p["background"]) == "true" }

// IsStored reports whether the response can be retrieved later.
func (p Parameters) IsStored() bool { return string(p["store"]) != "false" || p.IsBackground() }

// Response is a job as the Responses API shows it.
type Response struct {
	llm.Result
	Parameters Parameters
	Status     Status
	// Error is the cause of StatusFailed.
	Error llm.Error
}

// Encode returns the response object.
func (r Response) Encode() json.RawMessage { return r.encodeWithOutput(ListOutputItems(r.Result)) }

func (r Response) encodeWithOutput(output []llm.Fields) json.RawMessage {
	response := llm.Fields{"error": llm.Null, "incomplete_details": llm.Null, "usage": llm.Null, "status": jsonx.String(string(r.Status))}
	if len(r.Answers) > 0 {
		maps.Copy(response, r.Answers[0].Extras.SelectFor(llm.APIResponses).Reply)
	}
	maps.Copy(response, r.Parameters)
	response["id"] = jsonx.String(FormatResponseID(r.ID))
	response["object"] = jsonx.String("response")
	response["created_at"] = llm.EncodeInteger(r.CreatedAt.Unix())
	response["model"] = jsonx.String(r.Model)
	response["output"] = llm.EncodeObjects(output)

	if r.Status != StatusQueued && r.Status != StatusInProgress {
		response["usage"] = encodeUsage(r.Usage)
	}
	if r.Status == StatusFailed {
		response["error"] = llm.Fields{"code": jsonx.String(r.Error.Code), "message": jsonx.String(r.Error.Message)}.Encode()
	}
	if r.isTruncated() {
		response["status"] = jsonx.String("incomplete")
		response["incomplete_details"] = json.RawMessage(`{"reason":"max_output_tokens"}`)
	}
	return response.Encode()
}

func (r Response) isTruncated() bool { return len(r.Answers) > 0 && r.Answers[0].IsTruncated }

func encodeUsage(usage job.Usage) json.RawMessage {
	return llm.Fields{
		"input_tokens":  llm.EncodeInteger(usage.InputTokens),
		"output_tokens": llm.EncodeInteger(usage.OutputTokens),
		"total_tokens":  llm.EncodeInteger(usage.InputTokens + usage.OutputTokens),
		"input_tokens_details": llm.Fields{
			"cached_tokens":      llm.EncodeInteger(usage.CachedTokens),
			"cache_write_tokens": llm.EncodeInteger(usage.CacheWriteTokens),
		}.Encode(),
		"output_tokens_details": json.RawMessage(`{"reasoning_tokens":0}`), // A job counts them only among its output tokens.
	}.Encode()
}

// ListOutputItems returns the output of result: its reasoning and other items, its message and its function calls.
func ListOutputItems(result llm.Result) []llm.Fields {
	if len(result.Answers) == 0 {
		return nil
	}
	answer := result.Answers[0]
	items := listLeadingItems(result.ID, answer)
	if answer.Text != "" || len(answer.ToolCalls) == 0 {
		items = append(items, buildMessageItem(result.ID, answer))
	}
	return append(items, listCallItems(result.ID, answer)...)
}

// listLeadingItems returns the items of answer that are neither its message nor its function calls.
func listLeadingItems(jobID string, answer llm.Answer) []llm.Fields {
	if answer.Extras.API == llm.APIResponses {
		return listExtraItems(jobID, answer.Extras)
	}
	token := llm.EncodeStateToken(answer)
	if token == "" {
		return nil
	}
	return []llm.Fields{{
		"type": jsonx.String("reasoning"), "id": jsonx.String(formatItemID("rs_", jobID, 0)),
		"summary": emptyList, "encrypted_content": jsonx.String(token),
	}}
}

// listExtraItems returns the items in extras. Encrypted reasoning is wrapped in a token that names its provider.
func listExtraItems(jobID string, extras llm.Extras) (items []llm.Fields) {
	for i, encoded := range extras.SelectFor(llm.APIResponses).Items {
		item := llm.ParseFields(encoded)
		if item.GetString("type") == "reasoning" {
			item["id"] = jsonx.String(formatItemID("rs_", jobID, i))
		}
		if item.GetString("type") == "reasoning" && item.GetString("encrypted_content") != "" {
			state := llm.ProviderState{API: llm.APIResponses, Origin: extras.Origin, Items: []json.RawMessage{encoded}}
			item["encrypted_content"] = jsonx.String(llm.EncodeStateToken(llm.Answer{State: state.ToMembers()}))
		}
		if item != nil {
			items = append(items, item)
		}
	}
	return items
}

func buildMessageItem(jobID string, answer llm.Answer) llm.Fields {
	status := "completed"
	if answer.IsTruncated {
		status = "incomplete"
	}
	item := llm.Fields{}
	maps.Copy(item, answer.Extras.SelectFor(llm.APIResponses).Message)
	item["type"] = jsonx.String("message")
	item["id"] = jsonx.String(formatItemID("msg_", jobID, 0))
	item["role"] = jsonx.String("assistant")
	item["status"] = jsonx.String(status)
	item["content"] = llm.EncodeList(encodeTextPart(answer))
	return item
}

func encodeTextPart(answer llm.Answer) json.RawMessage {
	return llm.Fields{
		"type":        jsonx.String("output_text"),
		"text":        jsonx.String(answer.Text),
		"annotations": llm.EncodeObjects(listAnnotations(answer)),
		"logprobs":    emptyList,
	}.Encode()
}

func listAnnotations(answer llm.Answer) []llm.Fields {
	annotations, ok := llm.ParseObjects(answer.Extras.Annotations)
	if !ok {
		return nil
	}
	for _, annotation := range annotations {
		flattenMembers(annotation)
	}
	return annotations
}

// listCallItems returns the function calls of answer. The calls of other tools are among its leading items.
func listCallItems(jobID string, answer llm.Answer) (items []llm.Fields) {
	for i, call := range answer.ToolCalls {
		if call.Function == nil {
			continue
		}
		items = append(items, llm.Fields{
			"type":      jsonx.String("function_call"),
			"id":        jsonx.String(formatItemID("fc_", jobID, i)),
			"status":    jsonx.String("completed"),
			"call_id":   jsonx.String(call.ID),
			"name":      jsonx.String(call.Function.Name),
			"arguments": jsonx.String(call.Function.Arguments),
		})
	}
	return items
}

// ContinueConversation returns the messages of chat, a result of DecodeRequest, followed by the output of its result.
func ContinueConversation(chat llm.Fields, result llm.Result) ([]llm.Fields, error) {
	messages, _ := llm.ParseObjects(chat["messages"]) // DecodeRequest has encoded them.
	continued := conversation{messages: messages, findItem: func(id string) (llm.Fields, error) { return FindItem(result, id), nil }}
	for _, item := range ListOutputItems(result) {
		if err := continued.addItem(item.RemoveNulls()); err != nil {
			return nil, err
		}
	}
	continued.endTurn()
	return continued.messages, nil
}

// FindItem returns the output item of result that has id, or nil.
func FindItem(result llm.Result, id string) llm.Fields {
	for _, item := range ListOutputItems(result) {
		if gjson.ParseBytes(item["id"]).Str == id {
			return item.RemoveNulls()
		}
	}
	return nil
}
