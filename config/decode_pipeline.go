package config

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/internal/textfile"
	"github.com/holdfast/holdfast/job"
)

// decodePipeline accepts a list of steps, or the short form in which the keys of a single step are the pipeline's own.
func (d *decoder) decodePipeline(value entry) Pipeline {
	label := "pipeline " + quoteValue(value.key)
	if value.kind == kindList || value.kind == kindString {
		d.addErrorf(value, "%s must be a map, such as {use: [first, second]}", label)
		return Pipeline{}
	}

	var pipeline Pipeline
	var inlineStep Step
	decoders := d.newStepDecoders(&inlineStep, label)
	firstInlineIndex := slices.IndexFunc(value.children, func(field entry) bool { return decoders[field.key] != nil })
	decoders["max_wait"] = assignTo(&pipeline.MaxWait, d.decodeDurationAllowingZero)
	decoders["on_stream_failure"] = func(field entry) {
		action, ok := d.decodeScalar(field, expandAsText)
		if ok && action != "continue" && action != "error" {
			d.addErrorf(field, "on_stream_failure must be continue or error, got %s", quoteValue(action))
		}
		pipeline.FailsOnBrokenStream = action == "error"
	}
	decoders["webhook"] = func(field entry) {
		pipeline.Webhook = new(d.decodeComponentOfKind(handlers.Webhook{}, field, "the webhook of "+label))
	}
	decoders["steps"] = func(field entry) {
		if firstInlineIndex >= 0 {
			inlineField := value.children[firstInlineIndex]
			d.addErrorf(inlineField, "%s has both steps and %s: move %[2]s into a step", label, inlineField.key)
		}
		for i, item := range d.getChildren(field, kindList) {
			pipeline.Steps = append(pipeline.Steps, d.decodeStep(item, fmt.Sprintf("step %d of %s", i+1, label)))
		}
	}

	d.decodeFields(value, label, decoders)
	if _, ok := value.findChild("steps"); !ok {
		pipeline.Steps = []Step{inlineStep}
	}
	return pipeline
}

// decodeStep decodes one item of a pipeline's steps.
func (d *decoder) decodeStep(value entry, label string) Step {
	var step Step
	decoders := d.newStepDecoders(&step, label)
	decoders["name"] = assignTo(&step.Name, d.decodeString)
	decoders["optional"] = assignTo(&step.Optional, d.decodeBool)
	decoders["after"] = func(field entry) { step.After = d.decodeStringList(field, d.decodeString) }
	d.decodeFields(value, label, decoders)
	return step
}

func (d *decoder) decodeAgent(value entry) Agent {
	agent := Agent{Name: value.key}
	label := "agent " + quoteValue(value.key)
	decoders := d.newRequestTemplateDecoders(&agent.RequestTemplate)
	decoders["use"] = func(field entry) { agent.Use = d.decodeChain(field, label) }
	decoders["can"] = func(field entry) { agent.Can = d.decodeStringList(field, d.decodeString) }
	decoders["timeout"] = assignTo(&agent.Timeout, d.decodeDuration)
	decoders["breaker"] = func(field entry) { agent.Breaker = d.decodeBreaker(field, label) }
	d.decodeFields(value, label, decoders)
	return agent
}

// newStepDecoders returns the decoders of the keys that are valid both in a step and in a pipeline's short form.
func (d *decoder) newStepDecoders(step *Step, label string) fieldDecoders {
	decoders := d.newRequestTemplateDecoders(&step.RequestTemplate)
	decoders["use"] = func(field entry) { step.Use = d.decodeChain(field, label) }
	decoders["needs"] = assignTo(&step.Needs, d.decodeString)
	decoders["schema"] = assignTo(&step.Schema, d.decodeSchema)
	return decoders
}

func (d *decoder) newRequestTemplateDecoders(template *RequestTemplate) fieldDecoders {
	return fieldDecoders{
		"prompt": assignTo(&template.Prompt, d.decodeTemplate),
		"with":   assignTo(&template.With, d.decodeTemplateJSON),
	}
}

// decodeChain accepts a list of choices or a single one.
func (d *decoder) decodeChain(value entry, label string) []Choice {
	items := []entry{value}
	if value.kind == kindList {
		items = d.getChildren(value, kindList)
	}
	var chain []Choice
	for _, item := range items {
		chain = append(chain, d.decodeChoice(item, "a chain entry of "+label))
	}
	return chain
}

// decodeChoice accepts a map or the name of a component.
func (d *decoder) decodeChoice(value entry, label string) Choice {
	if value.kind != kindMap {
		return Choice{Component: d.decodeString(value)}
	}
	var choice Choice
	decoders := d.newRequestTemplateDecoders(&choice.RequestTemplate)
	decoders["component"] = assignTo(&choice.Component, d.decodeString)
	decoders["pool"] = func(field entry) { choice.Pool = append([]string{}, d.decodeStringList(field, d.decodeString)...) }
	d.decodeFields(value, label, decoders)
	if choice.Pool == nil {
		d.requireKey(value, label, "component")
	}
	return choice
}

// decodeSchema accepts an inline schema, or the path of a JSON or YAML file that holds one.
func (d *decoder) decodeSchema(value entry) json.RawMessage {
	if value.kind != kindString {
		return d.decodeLiteralJSON(value)
	}
	path := d.decodePath(value)
	text, err := textfile.Read(path)
	if err != nil {
		d.addErrorf(value, "schema: %v", err)
		return nil
	}
	encoded, jsonErr := job.CompactJSON([]byte(text))
	if jsonErr == nil {
		return encoded
	}

	var fileDecoder decoder
	root, syntaxError := parseYAML(text)
	switch {
	case syntaxError != nil && strings.EqualFold(filepath.Ext(path), ".json"):
		d.addErrorf(value, "schema: %s is %v", path, jsonErr)
	case syntaxError != nil:
		fileDecoder.errors = append(fileDecoder.errors, *syntaxError)
	case root.kind == kindNull:
		d.addErrorf(value, "schema: %s is empty", path)
	default:
		// Variables are not expanded, because other programs may read the same schema file.
		encoded = fileDecoder.appendJSON(nil, entry{key: value.key, line: root.line, node: root}, getUnexpandedText)
	}
	for _, fileError := range fileDecoder.errors {
		d.addErrorf(value, "schema: %s:%d: %s", path, fileError.line, fileError.message)
	}
	return encoded
}
