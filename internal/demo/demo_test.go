package demo

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/internal/testenv"
)

func TestRunJob_FirstJobsShowEveryOutcome(t *testing.T) {
	demo := Start()
	t.Cleanup(demo.Close)
	env := testenv.New(t)
	env.StartWorker(demo.Config())

	for i, expected := range []string{
		`^all 5 calls failed.* \(level emergency\)$`,
		`^retried, and primary answered on call 2 \(level full, \$0\.0*[1-9]\d*\)$`,
		`^fell back, and backup answered on call 4 \(level minimal, \$0\.0*[1-9]\d*\)$`,
		`^fell back, and small answered on call 5 \(level minimal, \$0\.0*[1-9]\d*\)$`,
		`^$`,
	} {
		t.Run(strconv.Itoa(i+1), func(t *testing.T) {
			t.Parallel()
			actual := describeOutcome(demo.runJob(env.Ctx, env.Client, i+1))
			if !regexp.MustCompile(expected).MatchString(actual) {
				t.Errorf("actual %q, expected a match for %s", actual, expected)
			}
		})
	}
}
