package testenv

import "syscall"

func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// outliveParent keeps a process clear of signals sent to our group, such as Ctrl-C.
func outliveParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
