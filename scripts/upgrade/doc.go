// Package upgrade tests the migration from storage format 1 with real binaries. It builds the last release of that format
// from the repository's history, which takes minutes without a build cache, so it runs only with a flag:
//
//	go test ./scripts/upgrade -full -v
package upgrade
