//go:build !linux

package testpostgres

import "syscall"

// PrepareProcessAttributes returns the default attributes, so PostgreSQL runs as the current user.
// PrepareProcessAttributes returns no attributes outside Linux.
func PrepareProcessAttributes(string) (*syscall.SysProcAttr, error) { return nil, nil }
