// Package assert holds the assertions of every test. Each prints the actual and the expected value.
// It imports no other package of Holdfast, so any test can use it.
package assert

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// WaitTimeout is how long a test waits for a condition before it fails.
const WaitTimeout = 40 * time.Second

// NoError stops the test if err is not nil.
func NoError(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatalf("unexpected error: %v", err)
	}
}

// ErrorIs marks the test as failed unless actual wraps expected.
func ErrorIs(tb testing.TB, description string, actual, expected error) {
	tb.Helper()
	if !errors.Is(actual, expected) {
		tb.Errorf("%s: actual error %v, expected %v", description, actual, expected)
	}
}

// Equal marks the test as failed unless actual equals expected.
func Equal[T comparable](tb testing.TB, description string, actual, expected T) {
	tb.Helper()
	if actual != expected {
		tb.Errorf("%s: actual %+v, expected %+v", description, actual, expected)
	}
}

// DeepEqual is Equal for values that contain slices, maps or pointers.
func DeepEqual[T any](tb testing.TB, description string, actual, expected T, options ...cmp.Option) {
	tb.Helper()
	difference := cmp.Diff(expected, actual, options...)
	if difference != "" {
		tb.Errorf("%s (-expected +actual):\n%s", description, difference)
	}
}

// Contains marks the test as failed unless actual contains each of expectedParts.
func Contains(tb testing.TB, description, actual string, expectedParts ...string) {
	tb.Helper()
	for _, expected := range expectedParts {
		if !strings.Contains(actual, expected) {
			tb.Errorf("%s: actual %q, expected it to contain %q", description, actual, expected)
		}
	}
}

// WaitUntilEqual polls getActual until it returns expected. It stops the test after WaitTimeout.
func WaitUntilEqual[T comparable](tb testing.TB, description string, getActual func() T, expected T) {
	tb.Helper()
	var actual T
	isEqual := pollUntil(WaitTimeout, func() bool {
		actual = getActual()
		return actual == expected
	})
	if !isEqual {
		tb.Fatalf("%s: actual %+v after %s, expected %+v", description, actual, WaitTimeout, expected)
	}
}

// WaitUntilNoError polls check until it returns nil. It stops the test with the last error after timeout.
func WaitUntilNoError(tb testing.TB, timeout time.Duration, check func() error) {
	tb.Helper()
	var err error
	hasPassed := pollUntil(timeout, func() bool {
		err = check()
		return err == nil
	})
	if !hasPassed {
		tb.Fatalf("after %s: %v", timeout, err)
	}
}

// pollUntil reports whether isMet returned true within timeout. The interval grows from 2 ms to 100 ms.
func pollUntil(timeout time.Duration, isMet func() bool) bool {
	start := time.Now()
	for !isMet() {
		elapsed := time.Since(start)
		if elapsed > timeout {
			return false
		}
		time.Sleep(min(2*time.Millisecond+elapsed/10, 100*time.Millisecond))
	}
	return true
}
