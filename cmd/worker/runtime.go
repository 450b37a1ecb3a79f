package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// Most of the heap is the server's message blocks. They contain no pointers, so frequent collections cost little
	// until the worker runs thousands of jobs a second.
	normalGCPercent = 70
	busyGCPercent   = 150
	// Unless the worker is busy, the percentage falls as far as minGCPercent to keep garbage within maxGarbageBytes.
	minGCPercent    = 25
	maxGarbageBytes = 96 << 20
	// busyAllocationsPerSecond is the rate from which busyGCPercent applies. It counts objects, so a few large jobs do not reach it.
	busyAllocationsPerSecond = 400_000
)

// tuneRuntime tunes the Go runtime for a process with an embedded server. GOMAXPROCS and GOGC take precedence.
func tuneRuntime() {
	// The server's writer goroutine releases its processor during each fsync. Without a spare processor it would then
	// be scheduled behind the jobs that are waiting for it.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(normalGCPercent)
		scheduleGCAdjustment(countAllocations())
	}
}

// scheduleGCAdjustment sets the garbage collector's target twice a second, from the allocations since previousCount.
func scheduleGCAdjustment(previousCount uint64) {
	time.AfterFunc(time.Second/2, func() {
		allocationCount := countAllocations()
		isBusy := 2*(allocationCount-previousCount) >= busyAllocationsPerSecond

		retainedBytes := readMetric("/gc/heap/live:bytes") + readMetric("/gc/scan/stack:bytes")
		percent := 100 * maxGarbageBytes / (retainedBytes + 1) / 5 * 5 // in steps, so that it seldom changes
		percent = min(max(percent, minGCPercent), normalGCPercent)
		if isBusy {
			percent = busyGCPercent
		}
		if percent != readMetric("/gc/gogc:percent") { // setting it stops the world
			debug.SetGCPercent(int(percent))
		}
		scheduleGCAdjustment(allocationCount)
	})
}

func countAllocations() uint64 { return readMetric("/gc/heap/allocs:objects") }

func readMetric(name string) uint64 {
	samples := []metrics.Sample{{Name: name}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()
}
