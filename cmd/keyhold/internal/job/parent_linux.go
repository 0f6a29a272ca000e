package job

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// adopt has the command die with this process, and has its orphans come here to
// be reaped: as zombies they would make its group look alive.
func adopt(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, init reaps them
}

// executable still works after an upgrade has replaced the file.
func executable() (string, error) {
	const self = "/proc/self/exe"
	if _, err := os.Stat(self); err != nil {
		return exec.LookPath(os.Args[0])
	}
	return self, nil
}
