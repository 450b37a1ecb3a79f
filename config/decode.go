package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// decoder converts YAML nodes to a Config. After an error it continues, so that one run reports every error.
//
// Several methods take a label, which names the enclosing value in messages, as in `component "gpt"`.
type decoder struct {
	expander variableExpander
	errors   []lineError
}

func (d *decoder) addErrorf(at entry, format string, args ...any) {
	d.errors = append(d.errors, lineError{line: at.line, message: fmt.Sprintf(format, args...)})
}

// fieldDecoders maps each key that a YAML map may have to the function that decodes its value.
type fieldDecoders map[string]func(entry)

// assignTo returns a field decoder that stores the result of decode in target.
func assignTo[T any](target *T, decode func(entry) T) func(entry) {
	return func(field entry) { *target = decode(field) }
}

// getChildren returns the children of parent, which must be empty or of expectedKind. List items are given a key
// that is suitable for messages.
func (d *decoder) getChildren(parent entry, expectedKind nodeKind) []entry {
	if parent.kind != expectedKind && parent.kind != kindNull {
		d.addErrorf(parent, "%s must be %s, not %s", parent.key, expectedKind, parent.kind)
		return nil
	}
	children := slices.Clone(parent.children)
	if expectedKind == kindList {
		for i := range children {
			children[i].key = "an entry of " + parent.key
		}
	}
	return children
}

// decodeFields calls the decoder of each field of the map parent. A key that has no decoder is an error.
func (d *decoder) decodeFields(parent entry, label string, decoders fieldDecoders) {
	parent.key = label
	for _, field := range d.getChildren(parent, kindMap) {
		decode, ok := decoders[field.key]
		if !ok {
			suggestion := formatSuggestion(field.key, slices.Sorted(maps.Keys(decoders)))
			d.addErrorf(field, "%s has the unknown key %s%s", label, quoteValue(field.key), suggestion)
			continue
		}
		decode(field)
	}
}

// requireKey records an error if the map parent lacks key.
func (d *decoder) requireKey(parent entry, label, key string) {
	if _, ok := parent.findChild(key); !ok {
		d.addErrorf(parent, "%s needs the key %s", label, quoteValue(key))
	}
}

func (d *decoder) decodeConfig(root *node) Config {
	// Top-level keys that start with "x-" are ignored, so that they can hold YAML anchors.
	root.children = slices.DeleteFunc(root.children, func(field entry) bool { return strings.HasPrefix(field.key, "x-") })

	cfg := Config{Components: map[string]Component{}, Pipelines: map[string]Pipeline{}}
	d.decodeFields(entry{line: root.line, node: root}, "the file", fieldDecoders{
		"components": func(field entry) {
			for _, component := range d.getChildren(field, kindMap) {
				cfg.Components[component.key] = d.decodeComponent(component)
			}
		},
		"agents": func(field entry) {
			for _, agent := range d.getChildren(field, kindMap) {
				cfg.Agents = append(cfg.Agents, d.decodeAgent(agent))
			}
		},
		"pipelines": func(field entry) {
			for _, pipeline := range d.getChildren(field, kindMap) {
				cfg.Pipelines[pipeline.key] = d.decodePipeline(pipeline)
			}
		},
		"dlq":            assignTo(&cfg.DLQ, d.decodeDLQ),
		"keep_results":   assignTo(&cfg.KeepResults, d.decodeDuration),
		"stream_results": assignTo(&cfg.StreamResults, d.decodeCountAllowingZero),
		"reclaim_after":  assignTo(&cfg.ReclaimAfter, d.decodeDuration),
		"lease":          assignTo(&cfg.Lease, d.decodeDuration),
	})
	return cfg
}

func (d *decoder) decodeDLQ(value entry) DLQ {
	var settings DLQ
	d.decodeFields(value, "dlq", fieldDecoders{
		"redrive":       func(field entry) { settings.NoRedrive = !d.decodeBool(field) },
		"redrive_after": assignTo(&settings.RedriveAfter, d.decodeDuration),
		"keep":          assignTo(&settings.Keep, d.decodeDuration),
	})
	return settings
}
