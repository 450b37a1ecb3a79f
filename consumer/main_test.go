package consumer_test

import (
	"flag"
	"log"
	"testing"

	"go.uber.org/goleak"
)

// These tests mostly wait for leases and schedules, so by default more run at once than there are cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}
