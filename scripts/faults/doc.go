// Package faults holds the fault tests. They run the built commands as real processes, which they kill, freeze
// (SIGSTOP), partition and restart, and then check that every job reached a terminal state exactly once. They need Linux.
//
// Each test has two forms. The short form is the default, and uses few jobs and short leases. The full form uses
// production sizes and the default timings, and with -v it logs its measurements.
//
//	go test ./scripts/faults                         # the short form
//	go test ./scripts/faults -full -v                # the full form
//	go test ./scripts/faults -run Kill -seed 7       # the same faults at other random times
//	go test ./scripts/faults -run Soak -soak 5m -v   # the soak test's full form for 5 minutes instead of 15
//
// The kill, cluster and partition tests under load have a subtest for each history database. -rounds sets their length.
//
//	go test ./scripts/faults -full -v -parallel 1 -rounds 1 -run 'JobsEndOnce/postgres'
//
// The tests share these types:
//
//   - A node is one process, and a system is a NATS server with its workers. A cluster is a system with three servers.
//   - A provider is the HTTP endpoint that jobs call. A replyPlan says how it responds to one job.
//   - A submissionLog records the response to every submit and cancel.
//   - A resultLog holds every result message, including those that the stream has since deleted.
//   - A reclaimMonitor follows the archiver, aims kills at its stages, and submits the ids of reclaimed jobs again.
//   - A snapshot combines the logs with the streams and the history. The checker, snapshot.findViolations,
//     compares them, and system.verifyExactlyOnce fails the test if it finds a violation.
package faults
