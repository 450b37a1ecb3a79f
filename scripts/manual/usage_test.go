//go:build linux

package manual

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/syntax"

	"github.com/holdfast/holdfast/internal/assert"
)

var (
	// These patterns match the output of --help.
	helpCommandPattern = regexp.MustCompile(`(?m)^  ([a-z]+) `)
	helpFlagPattern    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)`)

	// These patterns match a word in the manual: a flag, which may be optional, or alternative subcommands such as "open|close".
	manualFlagPattern     = regexp.MustCompile(`^\[?(--?[a-z][\w-]*)`)
	manualCommandsPattern = regexp.MustCompile(`^[a-z|]+$`)
)

// commandUsage is what the --help output of a command lists.
type commandUsage struct {
	name        string
	flags       []string
	subcommands map[string]commandUsage
}

// readUsage runs the command that words name with --help, and then each of its subcommands recursively.
func readUsage(t *testing.T, words ...string) commandUsage {
	t.Helper()
	output, err := newCommand(t, append(slices.Clone(words), "--help")...).Output()
	assert.NoError(t, err)

	usage := commandUsage{name: strings.Join(words, " "), subcommands: map[string]commandUsage{}}
	for _, match := range helpFlagPattern.FindAllStringSubmatch(string(output), -1) {
		usage.flags = append(usage.flags, match[1], match[2])
	}
	_, commandList, _ := strings.Cut(string(output), "Available Commands:\n")
	commandList, _, _ = strings.Cut(commandList, "\n\n")
	for _, match := range helpCommandPattern.FindAllStringSubmatch(commandList, -1) {
		usage.subcommands[match[1]] = readUsage(t, append(slices.Clone(words), match[1])...)
	}
	return usage
}

// checkArguments returns an error if args name a subcommand or a flag that the command does not have.
// args may come from a real command line, or from a synopsis such as "open|close NAME [--for D]".
func (u commandUsage) checkArguments(args []string) error {
	if len(args) > 0 && len(u.subcommands) > 0 && manualCommandsPattern.MatchString(args[0]) {
		for name := range strings.SplitSeq(args[0], "|") {
			subcommand, ok := u.subcommands[name]
			if !ok {
				return fmt.Errorf("%s has no command %q", u.name, name)
			}
			if err := subcommand.checkArguments(args[1:]); err != nil {
				return err
			}
		}
		return nil
	}

	for _, arg := range args {
		match := manualFlagPattern.FindStringSubmatch(arg)
		if match != nil && !slices.Contains(u.flags, match[1]) {
			return fmt.Errorf("%s has no flag %s", u.name, match[1])
		}
	}
	return nil
}

// findUndocumented returns the subcommands and long flags that manualCode does not mention.
// It ignores the subcommands that the flag library adds.
func (u commandUsage) findUndocumented(manualCode string) (undocumented []string) {
	for _, flagName := range u.flags {
		if strings.HasPrefix(flagName, "--") && !regexp.MustCompile(flagName+`[^\w-]`).MatchString(manualCode) {
			undocumented = append(undocumented, u.name+" "+flagName)
		}
	}
	for name, subcommand := range u.subcommands {
		if name == "help" || name == "completion" {
			continue
		}
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(manualCode) {
			undocumented = append(undocumented, subcommand.name)
		}
		undocumented = append(undocumented, subcommand.findUndocumented(manualCode)...)
	}
	return undocumented
}

// extractCommands returns the words of each code span of a page, and of each command in its shell blocks.
func extractCommands(t *testing.T, page markdownPage) (commands [][]string) {
	t.Helper()
	for _, span := range page.codeSpans {
		commands = append(commands, strings.Fields(span))
	}

	for _, block := range page.codeBlocks {
		if !block.isShell() {
			continue
		}
		for node := range syntax.Preorder(parseShell(t, page.path+"#"+block.anchor, block.text)) {
			if call, ok := node.(*syntax.CallExpr); ok {
				var words []string
				for _, word := range call.Args {
					words = append(words, getSourceText(block.text, word))
				}
				commands = append(commands, words)
			}
		}
	}
	return commands
}

func TestCommands_MatchHelpOutput(t *testing.T) {
	t.Parallel()
	programs := map[string]commandUsage{"worker": readUsage(t, "worker"), "submit": readUsage(t, "submit")}
	for _, invalidArgs := range []string{"dlq lst", "pause|halt chat", "dlq replay [--rat N]", "status --data=x"} {
		if err := programs["worker"].checkArguments(strings.Fields(invalidArgs)); err == nil {
			t.Errorf("checking worker %s: actual nil, expected an error", invalidArgs)
		}
	}

	var manualCode strings.Builder
	for _, page := range readAllPages(t) {
		for _, words := range extractCommands(t, page) {
			fmt.Fprintln(&manualCode, strings.Join(words, " "))
			if len(words) > 2 && words[0] == "go" && words[1] == "run" {
				words = words[2:]
			}
			if len(words) == 0 {
				continue
			}
			if program, ok := programs[path.Base(words[0])]; ok {
				if err := program.checkArguments(words[1:]); err != nil {
					t.Errorf("%s: %s: %v", page.path, strings.Join(words, " "), err)
				}
			}
		}
	}

	for name, program := range programs {
		assert.DeepEqual(t, "undocumented commands and flags of "+name, program.findUndocumented(manualCode.String()), nil)
	}
}
