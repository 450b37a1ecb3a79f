package batch

import (
	"fmt"
	"math"
	"strconv"

	"github.com/holdfast/holdfast/internal/store"
	"github.com/holdfast/holdfast/job"
)

// validateBudget returns job.ErrInvalid unless workers can enforce budgetUSD on plan. That needs a price for every model,
// and at least one component with a price. A budgetUSD of zero leaves the budget unchanged, and is always valid.
func validateBudget(pipeline string, plan []job.StepPlan, budgetUSD float64) error {
	if budgetUSD < 0 || math.IsNaN(budgetUSD) || math.IsInf(budgetUSD, 0) {
		return fmt.Errorf("%w: a budget must be an amount of USD above zero, got %g", job.ErrInvalid, budgetUSD)
	}
	if budgetUSD == 0 {
		return nil
	}

	hasPrice := false
	for _, step := range plan {
		for _, option := range step.Chain {
			if option.Role == job.RoleModel && !option.Priced {
				return fmt.Errorf("%w: a budget cannot be enforced, because the component %q has no price", job.ErrInvalid, option.Component)
			}
			hasPrice = hasPrice || option.Priced
		}
	}
	if !hasPrice {
		return fmt.Errorf("%w: a budget cannot be enforced, because no component of pipeline %q has a price", job.ErrInvalid, pipeline)
	}
	return nil
}

// formatBudgetReason returns the Status.Reason of a batch whose budget is exhausted.
func formatBudgetReason(b store.Batch) string {
	if b.RefusedCallUSD == 0 {
		return fmt.Sprintf("its budget of %s is spent", formatUSD(b.Budget))
	}
	return fmt.Sprintf("%s of its budget of %s is spent, and the next call may cost up to %s",
		formatUSD(b.Spent), formatUSD(b.Budget), formatUSD(b.RefusedCallUSD))
}

// formatUSD prints amount without the floating-point error that job.AddUSD rounds off.
func formatUSD(amount float64) string {
	return "$" + strconv.FormatFloat(job.AddUSD(amount, 0), 'f', -1, 64)
}
