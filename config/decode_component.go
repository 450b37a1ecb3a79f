package config

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/breakers"
	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
	"github.com/holdfast/holdfast/policy"
)

func (d *decoder) decodeComponent(value entry) Component {
	label := "component " + quoteValue(value.key)
	prototype, ok := d.decodeKind(value, label)
	if !ok {
		return Component{}
	}
	return d.decodeComponentOfKind(prototype, value, label)
}

// decodeKind returns the zero handler of the kind that component names.
func (d *decoder) decodeKind(component entry, label string) (prototype handlers.Handler, ok bool) {
	prototypes := handlers.Kinds()
	kindNames := make([]string, len(prototypes))
	for i, candidate := range prototypes {
		kindNames[i] = candidate.Traits().Kind
	}

	field, ok := component.findChild("kind")
	if !ok {
		d.addErrorf(component, "%s needs the key \"kind\", which is one of %s", label, strings.Join(kindNames, ", "))
		return nil, false
	}
	name, ok := d.decodeScalar(field, expandAsText)
	if !ok {
		return nil, false
	}
	index := slices.Index(kindNames, name)
	if index < 0 {
		d.addErrorf(field, "%s has the unknown kind %s%s", label, quoteValue(name), formatSuggestion(name, kindNames))
		return nil, false
	}
	return prototypes[index], true
}

// decodeComponentOfKind decodes the keys that all components have, and the settings of the type of prototype.
func (d *decoder) decodeComponentOfKind(prototype handlers.Handler, value entry, label string) Component {
	var component Component
	decoders := fieldDecoders{
		"kind":                func(entry) {},
		"timeout":             assignTo(&component.Timeout, d.decodeDuration),
		"retry":               func(field entry) { component.Retry = d.decodeRetry(field, label) },
		"breaker":             func(field entry) { component.Breaker = d.decodeBreaker(field, label) },
		"limits":              func(field entry) { component.Limits = d.decodeLimits(field, label) },
		"price":               func(field entry) { component.Price = d.decodePrice(field, label) },
		"verdicts":            assignTo(&component.Verdicts, d.decodeVerdicts),
		"fallback_on_refusal": func(field entry) { component.RejectRefusals = !d.decodeBool(field) },
	}
	handler := reflect.New(reflect.TypeOf(prototype)).Elem()
	requiredKeys := d.addSettingDecoders(decoders, handler)

	d.decodeFields(value, label, decoders)
	for _, key := range requiredKeys {
		d.requireKey(value, label, key)
	}
	component.Handler, _ = reflect.TypeAssert[handlers.Handler](handler)
	return component
}

// addSettingDecoders adds to decoders one for each field of the struct handler that has a "config" tag. The tag is
// the key, followed by any of these options:
//
//   - required: the key must be present, and is listed in requiredKeys.
//   - template: the field's strings are templates.
//   - path: the value is relative to the configuration file. Unless it is required, it defaults to that file's directory.
//   - reloadable: a value that is only ${file:PATH} also sets the field of the same name with the suffix File to the path.
func (d *decoder) addSettingDecoders(decoders fieldDecoders, handler reflect.Value) (requiredKeys []string) {
	for field, target := range handler.Fields() {
		tag, ok := field.Tag.Lookup("config")
		if !ok {
			continue
		}
		parts := strings.Split(tag, ",")
		key := parts[0]
		options := parts[1:]
		isPath := slices.Contains(options, "path")

		if slices.Contains(options, "required") {
			requiredKeys = append(requiredKeys, key)
		} else if isPath {
			target.SetString(d.expander.resolvePath("."))
		}

		decodeString := d.decodeString
		switch {
		case isPath:
			decodeString = d.decodePath
		case slices.Contains(options, "template"):
			decodeString = d.decodeTemplate
		case slices.Contains(options, "reloadable"):
			decodeString = func(value entry) string {
				handler.FieldByName(field.Name + "File").SetString(d.expander.getReferencedFile(value.text))
				return d.decodeString(value)
			}
		}
		decoders[key] = d.newSettingDecoder(target.Addr().Interface(), decodeString)
		if decoders[key] == nil {
			panic(fmt.Sprintf("config cannot decode %s.%s, which has type %s", handler.Type(), field.Name, field.Type))
		}
	}
	return requiredKeys
}

// newSettingDecoder returns a field decoder that writes to pointer, or nil if its type is not supported.
func (d *decoder) newSettingDecoder(pointer any, decodeString func(entry) string) func(entry) {
	switch target := pointer.(type) {
	case *string:
		return assignTo(target, decodeString)
	case *bool:
		return assignTo(target, d.decodeBool)
	case **bool:
		return func(field entry) { *target = new(d.decodeBool(field)) }
	case *time.Duration:
		return assignTo(target, d.decodeDuration)
	case *int:
		return assignTo(target, d.decodeCount)
	case *[]string:
		return func(field entry) { *target = d.decodeStringList(field, decodeString) }
	case *json.RawMessage:
		return assignTo(target, d.decodeLiteralJSON)
	case *map[string]string:
		return func(field entry) { *target = decodeMap(d, field, decodeString) }
	}
	return nil
}

// decodeMap decodes a map with arbitrary keys.
func decodeMap[T any](d *decoder, value entry, decodeMember func(entry) T) map[string]T {
	members := map[string]T{}
	for _, member := range d.getChildren(value, kindMap) {
		members[member.key] = decodeMember(member)
	}
	return members
}

func (d *decoder) decodeBreaker(value entry, label string) breakers.Settings {
	var settings breakers.Settings
	d.decodeFields(value, "the breaker of "+label, fieldDecoders{
		"failures": assignTo(&settings.Failures, d.decodeCount),
		"window":   assignTo(&settings.Window, d.decodeDuration),
		"cooldown": assignTo(&settings.Cooldown, d.decodeDuration),
	})
	return settings
}

func (d *decoder) decodeLimits(value entry, label string) Limits {
	var limits Limits
	d.decodeFields(value, "the limits of "+label, fieldDecoders{
		"rpm":         assignTo(&limits.RPM, d.decodeCount),
		"tpm":         assignTo(&limits.TPM, d.decodeCount),
		"concurrency": assignTo(&limits.Concurrency, d.decodeCount),
	})
	return limits
}

// decodePrice returns nil for an empty map.
func (d *decoder) decodePrice(value entry, label string) *Price {
	var price Price
	decodeOptionalFloat := func(field entry) *float64 { return new(d.decodeFloat(field)) }
	d.decodeFields(value, "the price of "+label, fieldDecoders{
		"input":             assignTo(&price.Input, d.decodeFloat),
		"output":            assignTo(&price.Output, d.decodeFloat),
		"call":              assignTo(&price.Call, d.decodeFloat),
		"cached_input":      assignTo(&price.CachedInput, decodeOptionalFloat),
		"cache_write":       assignTo(&price.CacheWrite, decodeOptionalFloat),
		"cache_write_1h":    assignTo(&price.CacheWrite1h, decodeOptionalFloat),
		"max_output_tokens": assignTo(&price.MaxOutputTokens, d.decodeCount),
		"service_tiers":     func(field entry) { price.ServiceTiers = decodeMap(d, field, d.decodeFloat) },
	})
	if len(value.children) == 0 {
		return nil
	}
	return &price
}

func (d *decoder) decodeVerdicts(value entry) map[int]job.Verdict {
	verdicts := map[int]job.Verdict{}
	for _, member := range d.getChildren(value, kindMap) {
		status, err := strconv.Atoi(member.key)
		if err != nil {
			d.addErrorf(member, "verdicts: %s is not an HTTP status such as 404", quoteValue(member.key))
		}
		verdicts[status] = job.Verdict(d.decodeString(member))
	}
	return verdicts
}

// decodeRetry accepts a map or the name of a preset.
func (d *decoder) decodeRetry(value entry, label string) policy.Retry {
	if value.kind == kindMap {
		var retry policy.Retry
		d.decodeFields(value, "the retry of "+label, fieldDecoders{
			"attempts": assignTo(&retry.Attempts, d.decodeCount),
			"min_wait": assignTo(&retry.MinWait, d.decodeDuration),
			"max_wait": assignTo(&retry.MaxWait, d.decodeDuration),
		})
		return retry
	}

	name, ok := d.decodeScalar(value, expandAsText)
	if !ok {
		return policy.Retry{}
	}
	preset, isKnown := policy.Preset(name)
	switch {
	case isKnown:
	case value.kind == kindNumber || value.kind == kindBool:
		d.addErrorf(value, "%s: retry takes a preset's name or a map, such as {attempts: 3}", label)
	default:
		d.addErrorf(value, "%s: %s", label, formatUnknownPreset(name))
	}
	return preset
}
