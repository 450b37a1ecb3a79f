package mcpclient

import "syscall"

// setParentDeathSignal makes the kernel kill the child when the thread that started it exits.
func setParentDeathSignal(attributes *syscall.SysProcAttr) { attributes.Pdeathsig = syscall.SIGKILL }
