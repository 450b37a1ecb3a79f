//go:build unix && !linux

package mcpclient

import "syscall"

// setParentDeathSignal does nothing on this system. The watchdog of the process group kills the child.
func setParentDeathSignal(*syscall.SysProcAttr) {}
