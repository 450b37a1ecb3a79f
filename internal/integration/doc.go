// Package integration tests scenarios that involve whole workers, usually several, on an embedded NATS server.
// It has only test files, one for each topic. Tests that need separate processes are in scripts/faults.
package integration
