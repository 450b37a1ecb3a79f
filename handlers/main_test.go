package handlers

import (
	"testing"

	"go.uber.org/goleak"
)

// TestMain checks for leaked goroutines. It ignores the clock of regexp2's match timeout, which stops some seconds after
// the last match.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}
