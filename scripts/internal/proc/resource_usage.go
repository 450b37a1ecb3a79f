//go:build linux

package proc

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// ticksPerSecond is the unit of CPU time in /proc.
const ticksPerSecond = 100

// These index the result of readStatFields. See proc_pid_stat(5).
const (
	parentPIDField       = 1
	userTimeField        = 11
	systemTimeField      = 12
	childUserTimeField   = 13
	childSystemTimeField = 14
)

// ReadProcFile returns the content of a file under /proc, or "" if its process has just exited.
func ReadProcFile(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// readStatFields returns the fields of a process's stat file that follow the command name, which may contain spaces.
func readStatFields(procDirectory string) []string {
	stat := ReadProcFile(procDirectory + "/stat")
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

func sumFields(fields []string, indexes ...int) (total float64) {
	for _, index := range indexes {
		value, _ := strconv.ParseFloat(fields[index], 64) // The kernel writes only valid numbers.
		total += value
	}
	return total
}

// sumCPUSeconds returns the CPU time of a process and of its children that have exited.
func sumCPUSeconds(statFields []string) float64 {
	return sumFields(statFields, userTimeField, systemTimeField, childUserTimeField, childSystemTimeField) / ticksPerSecond
}

// ReadOwnCPUSeconds returns the CPU time of this process and of its children that have exited.
func ReadOwnCPUSeconds() float64 { return sumCPUSeconds(readStatFields("/proc/self")) }

// ReadHostCPUSeconds returns the machine's busy time: the fields user, nice, system, irq, softirq and steal of /proc/stat.
func ReadHostCPUSeconds() float64 {
	return sumFields(strings.Fields(ReadProcFile("/proc/stat")), 1, 2, 3, 6, 7, 8) / ticksPerSecond
}

// findProcessAndChildren maps the /proc directories of a process and of its direct children to their CPU seconds.
func findProcessAndChildren(pid int) map[string]float64 {
	cpuSeconds := map[string]float64{}
	pidText := strconv.Itoa(pid)
	directories, _ := filepath.Glob("/proc/[0-9]*") // The pattern is valid.
	for _, directory := range directories {
		fields := readStatFields(directory)
		if len(fields) > childSystemTimeField && (filepath.Base(directory) == pidText || fields[parentPIDField] == pidText) {
			cpuSeconds[directory] = sumCPUSeconds(fields)
		}
	}
	return cpuSeconds
}

// ReadCPUSeconds sums the CPU time of processes and of their direct children.
func ReadCPUSeconds(processes ...*Process) (total float64) {
	for _, process := range processes {
		for _, seconds := range findProcessAndChildren(process.PID()) {
			total += seconds
		}
	}
	return total
}

// ReadPeakMemoryMB sums, over processes, the larger of two values: the process's peak resident size (VmHWM),
// and the current proportional set size (PSS) of the process and its children. PSS counts PostgreSQL's shared buffers once.
func ReadPeakMemoryMB(processes ...*Process) (total float64) {
	for _, process := range processes {
		var proportionalMB float64
		for directory := range findProcessAndChildren(process.PID()) {
			proportionalMB += readMegabytes(directory+"/smaps_rollup", "\nPss:")
		}
		total += max(proportionalMB, readMegabytes(fmt.Sprintf("/proc/%d/status", process.PID()), "VmHWM:"))
	}
	return total
}

// ReadResidentMemoryMB sums the current resident sizes of processes, without their children.
func ReadResidentMemoryMB(processes ...*Process) (total float64) {
	for _, process := range processes {
		total += readMegabytes(fmt.Sprintf("/proc/%d/status", process.PID()), "VmRSS:")
	}
	return total
}

// readMegabytes converts the KiB value that follows key in the file at path. It returns 0 if key is absent.
func readMegabytes(path, key string) float64 {
	_, value, ok := strings.Cut(ReadProcFile(path), key)
	if !ok {
		return 0
	}
	return sumFields(strings.Fields(value), 0) * 1024 / 1e6
}
