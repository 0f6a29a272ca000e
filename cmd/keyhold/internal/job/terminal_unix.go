//go:build unix

package job

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A terminal is the controlling terminal, which only one process group at a time
// may read. Its methods do nothing on nil.
type terminal struct {
	fd      int
	signals chan os.Signal
	wanted  bool // the command gets it whenever this process is in the foreground
	lent    bool
}

func openTerminal(signals chan os.Signal) *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	return &terminal{fd: fd, signals: signals}
}

// foreground returns -1 unless fd is the controlling terminal.
func foreground(fd int) int {
	group, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return group
}

func ownGroup() int {
	group, _ := unix.Getpgid(0) // cannot fail for the caller
	return group
}

func session() int {
	id, _ := unix.Getsid(0) // cannot fail for the caller
	return id
}

// underJobControl reports whether a shell has made a job of this process.
func underJobControl() bool { return ownGroup() != session() }

// prepare has an interactive command start in the foreground. In a pipeline it
// gets there only once it asks, since a neighbour may be using the terminal.
func (t *terminal) prepare(attr *syscall.SysProcAttr) {
	if t == nil {
		return
	}
	signal.Notify(t.signals, syscall.SIGTTIN, syscall.SIGTTOU)
	t.wanted = foreground(syscall.Stdin) > 0 && foreground(syscall.Stdout) > 0
	if t.wanted && foreground(t.fd) == ownGroup() {
		attr.Foreground, attr.Ctty, t.lent = true, t.fd, true
	}
}

func (t *terminal) isLent() bool { return t != nil && t.lent }

func (t *terminal) give(group int) bool {
	// From the background, the call goes through only while SIGTTOU is ignored.
	signal.Ignore(syscall.SIGTTOU)
	defer signal.Notify(t.signals, syscall.SIGTTOU)
	return unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) == nil
}

// lend reports whether the terminal was this process's to lend.
func (t *terminal) lend(group int) bool {
	now := foreground(t.fd)
	t.wanted = true
	t.lent = now == group || now == ownGroup() && t.give(group)
	return t.lent
}

// resume follows the shell's fg or bg.
func (t *terminal) resume(group int) {
	if t != nil && t.wanted {
		t.lend(group)
	}
}

// reclaim reports whether there was anything to take back.
func (t *terminal) reclaim() bool {
	if !t.isLent() {
		return false
	}
	t.lent = false
	return t.give(ownGroup())
}

func (t *terminal) close() {
	if t != nil {
		t.reclaim()
		signal.Ignore(syscall.SIGTTOU) // nobody answers it from here on
		_ = unix.Close(t.fd)
	}
}

// Raise ends this process by SIGINT, if a shell on the terminal is waiting for it.
// That shell reports 130 all the same, but leaves a loop or a script only then.
func (i Interrupt) Raise() {
	if i == 0 || session() == os.Getpid() {
		return
	}
	t := openTerminal(nil)
	if t == nil || foreground(t.fd) != ownGroup() {
		return
	}
	target := os.Getpid()
	if i == Diverted {
		target = 0 // the script that called us missed it too
	}
	signal.Reset(syscall.SIGINT)
	if syscall.Kill(target, syscall.SIGINT) == nil {
		time.Sleep(killWait) // it may be delivered to another thread
	}
}
