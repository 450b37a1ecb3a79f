//go:build linux

package proc

import (
	"fmt"
	"os/exec"
	"strings"
)

// FindModuleRoot returns the directory of Holdfast's main module. It works from any module in the workspace.
func FindModuleRoot() (string, error) {
	output, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/holdfast/holdfast").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module root (run this inside a clone of Holdfast): %w", err)
	}
	return strings.TrimSpace(string(output)), nil
}

// Build compiles main packages into outputDirectory. Relative package paths start at moduleRoot.
func Build(moduleRoot, outputDirectory string, packages ...string) error {
	args := append([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", outputDirectory + "/"}, packages...)
	cmd := exec.Command("go", args...)
	cmd.Dir = moduleRoot

	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("go build: %w:\n%s", err, output)
	}
	return nil
}
