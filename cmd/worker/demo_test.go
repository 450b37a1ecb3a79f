package main

import (
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast/holdfast/holdfasttest/fake"
)

func TestDemo_PrintedCommandsWork(t *testing.T) {
	sh := newShell(t)
	demo, remote := sh.startWorker("demo")
	deadLetterID := strings.TrimSuffix(demo.waitForStderr(`demo-\d+-1: all 5 calls failed`), ": all 5 calls failed")
	demo.waitForStderr("retried, and primary answered on call 2")
	demo.waitForStderr("fell back, and backup answered on call 4")

	expected := []string{
		"Paris.", "two high tides a day.", `A report on tides, from these points: ["Much has been written on tides."]`,
		"backup_researcher", deadLetterID, "overloaded", "Replayed", `"state":"done"`, `"total"`,
	}
	commands := regexp.MustCompile(`(?m)^  (.+)$`).FindAllStringSubmatch(demo.stdout.String(), -1)
	if len(commands) != len(expected) {
		t.Fatalf("actual %d commands, expected %d: %s", len(commands), len(expected), demo)
	}
	for i, command := range commands {
		if _, err := exec.LookPath("curl"); err == nil || !strings.HasPrefix(command[1], "curl") {
			sh.runCommand(0, "sh", "-c", command[1]).assertPrints(expected[i])
		}
	}
	remote.runCommand(0, "submit", "get", deadLetterID, "--wait").assertPrints("Eight.")

	demo.sendSignal(syscall.SIGINT).waitForExit(0)
	sh.assertDirectoryEmpty()
}

func TestDemo_ReusesOnlyItsOwnData(t *testing.T) {
	sh := newShell(t)
	for range 2 {
		demo, remote := sh.startWorker("demo", "--data", "kept")
		remote.runCommand(0, "submit", "job", "demo", "hi", "--wait").assertStdout("The demo got: hi\n")
		demo.sendSignal(syscall.SIGINT).waitForExit(0)
	}

	sh.startProvider(fake.Echo)
	worker, _ := sh.startWorker("--data", "real")
	worker.sendSignal(syscall.SIGINT).waitForExit(0)
	sh.runCommand(1, "worker", "demo", "--data", "real", "--listen", "off", "--http", "off").waitForStderr("real pipelines")
}
