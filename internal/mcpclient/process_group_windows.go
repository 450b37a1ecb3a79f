package mcpclient

import (
	"os/exec"
	"sync"
	"unsafe"

	"golang.org/x/sys/windows"
)

// processGroup is a child process and its descendants, in a job object that kills them when the worker's handle closes.
type processGroup struct{ close func() }

// startProcessGroup starts cmd in a new group.
func startProcessGroup(cmd *exec.Cmd) (*processGroup, error) {
	jobObject, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	group := &processGroup{close: sync.OnceFunc(func() { _ = windows.CloseHandle(jobObject) })}

	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(jobObject, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		group.close()
		return nil, err
	}

	// This fails for a child that has already exited.
	_ = cmd.Process.WithHandle(func(process uintptr) { _ = windows.AssignProcessToJobObject(jobObject, windows.Handle(process)) })
	return group, nil
}

// requestExit kills the group, because Windows has no equivalent of SIGTERM.
func (g *processGroup) requestExit() { g.close() }
