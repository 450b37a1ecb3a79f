package archiver_test

import (
	"flag"
	"log"
	"testing"

	"go.uber.org/goleak"
)

// TestMain raises the default parallelism above the number of cores, because these tests mostly wait for reclaim_after.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "32"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}
