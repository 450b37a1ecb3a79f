package job

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"strings"
)

// StepPlan describes one step of a pipeline, without secrets. Workers publish it so that clients can report the
// pipeline's health, and validate a batch's rows and an operator's answer to a dead letter.
type StepPlan struct {
	Name     string          `json:"name"`
	Optional bool            `json:"optional,omitzero"`
	Chain    []Option        `json:"chain"`
	Schema   json.RawMessage `json:"schema,omitzero"`
}

// Option describes one entry of a step's chain.
type Option struct {
	Agent     string `json:"agent,omitzero"`
	Component string `json:"component"`
	Role      Role   `json:"role,omitzero"`
	// Pool is the same positive number for the members of one pool of a step, and zero for any other entry.
	Pool int `json:"pool,omitzero"`
	// Prompt and With are the entry's templates, and Templates are the component's own. Secrets in them are redacted.
	Prompt    string          `json:"prompt,omitzero"`
	With      json.RawMessage `json:"with,omitzero"`
	Templates []string        `json:"templates,omitzero"`
	// Version is a digest of the settings that affect the component's answers, such as its model.
	Version string `json:"version,omitzero"`
	// ParameterNames lists the component's params, which a job may set.
	ParameterNames []string `json:"parameter_names,omitzero"`
	// MaxTokens is the component's own token limit for an answer, or zero.
	MaxTokens int64 `json:"max_tokens,omitzero"`
	// Priced says whether the prices are known. InputPrice and OutputPrice are in USD per million tokens, and
	// CallPrice is in USD per call.
	Priced      bool    `json:"priced,omitzero"`
	InputPrice  float64 `json:"input_price,omitzero"`
	OutputPrice float64 `json:"output_price,omitzero"`
	CallPrice   float64 `json:"call_price,omitzero"`
	// RPM and TPM are the component's limits on requests and tokens per minute, or zero for no limit.
	RPM int `json:"rpm,omitzero"`
	TPM int `json:"tpm,omitzero"`
}

// PlanVersion returns a digest of everything that affects a pipeline's answers: its steps, prompts and models.
// The job ids of stored batches depend on it, so it must not change.
func PlanVersion(plan []StepPlan) string {
	hash := sha256.New()
	for _, step := range plan {
		fmt.Fprintf(hash, "%q %s\n", step.Name, normalizeJSON(step.Schema))
		for _, option := range step.Chain {
			fmt.Fprintf(hash, "%s %q %s\n", option.Version, option.Prompt, normalizeJSON(option.With))
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:8])
}

// normalizeJSON returns a copy of value in a format that is the same before and after value has been stored.
func normalizeJSON(value json.RawMessage) jsontext.Value {
	normalized := jsontext.Value(bytes.Clone(value))
	_ = normalized.Format() // An empty value is an error, and stays empty.
	return normalized
}

const deliverySuffix = ":webhook"

// DeliveryPipeline returns the name of the internal pipeline that sends the results of pipeline to its webhook.
// The internal pipeline's only component has the same name.
func DeliveryPipeline(pipeline string) string { return pipeline + deliverySuffix }

// IsDelivery reports whether name is a result of DeliveryPipeline.
func IsDelivery(name string) bool { return strings.HasSuffix(name, deliverySuffix) }
