//go:build linux

package main

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// These must match profile_hook.go. The signals are real-time signals, which the worker does not use.
const (
	profilePathVariable = "BENCH_PROFILE_PATH"
	startProfileSignal  = syscall.Signal(40)
	stopProfileSignal   = syscall.Signal(41)
)

// buildProfiledWorker builds the worker with profile_hook.go as an additional file of its main package.
func buildProfiledWorker(moduleRoot, outputDirectory string) error {
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(moduleRoot, "cmd/worker/profile_hook.go"): filepath.Join(moduleRoot, "scripts/bench/profile_hook.go"),
	}})
	if err != nil {
		return err
	}
	overlayPath := filepath.Join(outputDirectory, "overlay.json")
	if err := os.WriteFile(overlayPath, overlay, 0o600); err != nil {
		return err
	}

	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags", "profilehook",
		"-overlay", overlayPath, "-o", outputDirectory+"/", "./cmd/worker")
	cmd.Dir = moduleRoot
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w:\n%s", err, output)
	}
	return nil
}

// getTemporaryProfilePath returns the path at which the worker with the given index leaves a complete profile.
func (h *holdfastSystem) getTemporaryProfilePath(workerIndex int) string {
	return filepath.Join(h.directory, fmt.Sprintf("worker%d.pprof", workerIndex))
}

// startProfiles starts a CPU profile in each running worker, if measured is Holdfast and -profile is set.
// stopProfiles ends the profiles, and saves them in the profile directory.
func startProfiles(measured system) (stopProfiles func() error) {
	holdfast, ok := measured.(*holdfastSystem)
	if !ok || holdfast.profilePathPrefix == "" {
		return func() error { return nil }
	}
	holdfast.profiledPhaseCount++
	workers := slices.Clone(holdfast.workers)
	for _, worker := range workers {
		worker.Signal(startProfileSignal)
	}

	return func() error {
		for _, worker := range workers {
			worker.Signal(stopProfileSignal)
		}
		for workerIndex := range workers {
			if err := holdfast.saveProfile(workerIndex); err != nil {
				return fmt.Errorf("saving the CPU profile of worker %d: %w", workerIndex, err)
			}
		}
		return nil
	}
}

// saveProfile waits for a worker's profile, and moves it to the profile directory, which may be on another file system.
func (h *holdfastSystem) saveProfile(workerIndex int) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var profile []byte
	err := waitUntil(ctx, h, func() (err error) {
		profile, err = os.ReadFile(h.getTemporaryProfilePath(workerIndex))
		return err
	})
	if err != nil {
		return err
	}

	path := fmt.Sprintf("%s-phase%d-worker%d.pprof", h.profilePathPrefix, h.profiledPhaseCount, workerIndex)
	if err := os.WriteFile(path, profile, 0o600); err != nil {
		return err
	}
	return os.Remove(h.getTemporaryProfilePath(workerIndex))
}
