// Package manual tests the manual, which is the README and the pages under docs. It checks that their shell commands
// run, that their configurations load, that their links resolve, and that they agree with each command's --help.
package manual
