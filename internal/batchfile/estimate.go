package batchfile

import (
	"cmp"
	"encoding/json"
	"math"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/config"
	"github.com/holdfast/holdfast/internal/llm"
	"github.com/holdfast/holdfast/internal/tmpl"
	"github.com/holdfast/holdfast/job"
)

// AnswerTokens is the assumed length of the answer to a request that sets no token limit, and of an earlier step's output.
const AnswerTokens = 300

// Estimate is an approximate forecast for a batch. It assumes that the rows behave like the measured rows.
// Without measured rows, it assumes that the first component of each step's chain answers at the first attempt.
type Estimate struct {
	Rows         int    `json:"rows"`
	FirstPrompt  string `json:"first_prompt"`
	InputTokens  int    `json:"input_tokens"`
	OutputTokens int    `json:"output_tokens"`
	// MeasuredRows is the number of finished rows whose usage the forecast is scaled to.
	MeasuredRows int `json:"measured_rows"`
	// CostUSD is nil if a model has no price, or if no component has one.
	CostUSD *float64 `json:"cost_usd"`
	// Seconds is the duration at the most restrictive rpm or tpm limit, or nil if no limit is set.
	Seconds *float64 `json:"seconds"`
}

// Estimator accumulates rows into an Estimate.
type Estimator struct {
	plan  []job.StepPlan
	steps []stepEstimate
	// stepOutputs has a nil output for every step.
	stepOutputs map[string]json.RawMessage
	rowCount    int
	firstPrompt string
}

// stepEstimate is the first option in the chain of one step, with the tokens that the rows so far would use there.
type stepEstimate struct {
	job.Option
	// promptTemplate and withTemplate are the parsed Prompt and With. Each is nil if it is absent or does not parse.
	promptTemplate *tmpl.Text
	withTemplate   *tmpl.JSON
	inputTokens    int
	outputTokens   int
}

// NewEstimator returns an Estimator with no rows.
func NewEstimator(plan []job.StepPlan) *Estimator {
	e := &Estimator{plan: plan, stepOutputs: newEmptyStepOutputs(plan)}
	for _, stepPlan := range plan {
		if len(stepPlan.Chain) == 0 {
			continue
		}
		// As in inputRequirements.addTemplate, a template that does not parse is ignored.
		step := stepEstimate{Option: stepPlan.Chain[0]}
		if step.Prompt != "" {
			step.promptTemplate, _ = tmpl.Parse(step.Prompt)
		}
		if len(step.With) > 0 {
			step.withTemplate, _ = tmpl.ParseJSON(step.With)
		}
		e.steps = append(e.steps, step)
	}
	return e
}

// Add counts the input of a row that Source.Check has accepted.
func (e *Estimator) Add(input json.RawMessage) {
	e.rowCount++
	isFirstRow := e.rowCount == 1
	scope := tmpl.NewScope(input, e.stepOutputs)
	for i := range e.steps {
		if e.steps[i].Role != job.RoleModel {
			continue
		}
		prompt := e.steps[i].addRow(input, scope)
		if isFirstRow {
			e.firstPrompt = cmp.Or(e.firstPrompt, prompt)
		}
	}
	if isFirstRow {
		e.firstPrompt = cmp.Or(e.firstPrompt, gjson.ParseBytes(input).String())
	}
}

// addRow adds the tokens of the request for input, and returns the request's prompt.
func (s *stepEstimate) addRow(input json.RawMessage, scope *tmpl.Scope) (prompt string) {
	// A template renders the outputs of earlier steps as empty, so each step that it refers to adds AnswerTokens.
	var renderedWith, directRequest json.RawMessage
	if s.withTemplate != nil {
		renderedWith, _ = s.withTemplate.Render(scope)
		s.inputTokens += AnswerTokens * len(s.withTemplate.Steps())
	}
	if s.promptTemplate != nil {
		prompt, _ = s.promptTemplate.Render(scope)
		s.inputTokens += AnswerTokens * len(s.promptTemplate.Steps())
	} else {
		directRequest = input
		prompt = gjson.ParseBytes(input).Str
	}

	getParameter := func(name string) gjson.Result {
		value := gjson.GetBytes(renderedWith, name)
		if !value.Exists() && len(directRequest) > 0 && directRequest[0] == '{' {
			return gjson.GetBytes(directRequest, name)
		}
		return value
	}
	prompt = cmp.Or(prompt, getParameter("messages").Raw)
	promptBytes := len(prompt) + len(getParameter("system").String())
	s.inputTokens += llm.EstimateTextTokens(promptBytes + llm.BytesPerToken - 1) // rounded up
	requestLimit := cmp.Or(getParameter("max_completion_tokens").Int(), getParameter("max_tokens").Int())
	s.outputTokens += int(cmp.Or(requestLimit, s.MaxTokens, AnswerTokens))
	return prompt
}

// tokenScale holds the multipliers for the token counts that the heuristics give.
type tokenScale struct{ input, output float64 }

// Estimate returns the forecast for the rows added so far. It multiplies the heuristic counts by the ratio of actual to
// predicted usage in measured, so a row that is longer than the measured ones still counts for more.
func (e *Estimator) Estimate(measured []client.RowUsage) Estimate {
	sample := NewEstimator(e.plan)
	var measuredUsage job.Usage
	var measuredUSD float64
	for _, row := range measured {
		sample.Add(row.Input)
		measuredUsage = measuredUsage.Plus(row.Usage)
		measuredUSD += row.CostUSD
	}

	predicted := sample.computeEstimate(tokenScale{input: 1, output: 1})
	scale := tokenScale{
		input:  computeRatio(float64(measuredUsage.InputTokens), float64(predicted.InputTokens)),
		output: computeRatio(float64(measuredUsage.OutputTokens), float64(predicted.OutputTokens)),
	}
	total := e.computeEstimate(scale)
	total.MeasuredRows = len(measured)
	if measuredUSD == 0 || total.CostUSD == nil {
		return total
	}

	// Cached tokens, retries and fallbacks make the actual cost differ from the cost of the tokens at the first options' prices.
	predictedUSD := *sample.computeEstimate(scale).CostUSD
	if predictedUSD > 0 {
		*total.CostUSD *= measuredUSD / predictedUSD
	} else {
		*total.CostUSD = measuredUSD * float64(e.rowCount) / float64(len(measured))
	}
	return total
}

// computeRatio returns measured/predicted, or 1 if either is zero.
func computeRatio(measured, predicted float64) float64 {
	if measured == 0 || predicted == 0 {
		return 1
	}
	return measured / predicted
}

func (e *Estimator) computeEstimate(scale tokenScale) Estimate {
	var (
		costUSD, minutes           float64
		hasPrice, hasUnpricedModel bool
	)
	total := Estimate{Rows: e.rowCount, FirstPrompt: e.firstPrompt}
	// Steps that use the same component share its rate limits.
	callsByComponent := map[string]int{}
	tokensByComponent := map[string]int{}
	for _, step := range e.steps {
		inputTokens := int(math.Round(float64(step.inputTokens) * scale.input))
		outputTokens := int(math.Round(float64(step.outputTokens) * scale.output))
		total.InputTokens += inputTokens
		total.OutputTokens += outputTokens

		price := config.Price{Input: step.InputPrice, Output: step.OutputPrice}
		usage := job.Usage{InputTokens: int64(inputTokens), OutputTokens: int64(outputTokens)}
		costUSD += price.ComputeCost(usage) + float64(e.rowCount)*step.CallPrice
		hasPrice = hasPrice || step.Priced
		hasUnpricedModel = hasUnpricedModel || !step.Priced && step.Role == job.RoleModel

		callsByComponent[step.Component] += e.rowCount
		tokensByComponent[step.Component] += inputTokens + outputTokens
		if step.RPM > 0 {
			minutes = max(minutes, float64(callsByComponent[step.Component])/float64(step.RPM))
		}
		if step.TPM > 0 {
			minutes = max(minutes, float64(tokensByComponent[step.Component])/float64(step.TPM))
		}
	}

	if hasPrice && !hasUnpricedModel {
		total.CostUSD = &costUSD
	}
	if minutes > 0 {
		total.Seconds = new(math.Ceil(minutes * 60))
	}
	return total
}
