// Package storedtest tests that stored data remains usable after an upgrade, a backup and a restore.
//
// Each archive in testdata is a data directory in one storage format. It represents users' data, so it is never
// rewritten. Add one for each new format:
//
//	go test ./internal/storedtest -run TestArchive_ExistsForCurrentFormat -write
//
// An archive is usable for ten years, after which its results expire: format-1.zip and format-2.zip until January 2037.
//
// The golden files pin the names and bytes that are stored or sent. After an intended addition, rewrite them:
//
//	go test ./internal/storedtest -run Golden -update
package storedtest
