//go:build unix

package job

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// guardName is the argv[0] that makes this program a guard.
const guardName = "lease-guard"

// An order is a process group, and the time on the shared clock at which to kill it.
type order struct{ Group, Deadline int64 }

// A guard is a second process, in a session of its own, that reads orders from a
// pipe. It acts when the latest falls due or the pipe closes, which is to say
// when this process is frozen or dead.
type guard struct {
	pid  int // 0 once it is reaped
	pipe *os.File
}

// sharedClock reads a monotonic clock that is the same in every process.
func sharedClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every system has this clock
	return time.Duration(now.Nano())
}

// startGuard does not wait for the guard to be ready: its orders keep in the pipe.
func startGuard() (*guard, error) {
	self, err := executable()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	pid, err := syscall.ForkExec(self, []string{guardName}, &syscall.ProcAttr{
		Env: os.Environ(), Files: []uintptr{r.Fd()}, Sys: &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		w.Close()
		return nil, err
	}
	return &guard{pid: pid, pipe: w}, nil
}

// order goes on without a guard that someone has killed or frozen.
func (g *guard) order(group int, deadline time.Time) {
	_ = g.pipe.SetWriteDeadline(time.Now().Add(killWait))
	_ = binary.Write(g.pipe, binary.NativeEndian, order{int64(group), int64(sharedClock() + time.Until(deadline))})
}

func (g *guard) dismiss() {
	if g.pid != 0 {
		_ = syscall.Kill(g.pid, syscall.SIGKILL)
		_, _ = syscall.Wait4(g.pid, nil, 0, nil) // where init reaps nothing, it would stay a zombie
	}
	g.pipe.Close()
}

// ServeGuard does a guard's work and exits, if this process was started as one.
// The program calls it before anything else.
func ServeGuard() {
	if len(os.Args) != 1 || os.Args[0] != guardName {
		return
	}
	var latest order
	for binary.Read(os.Stdin, binary.NativeEndian, &latest) == nil {
		if !inputBefore(time.Duration(latest.Deadline)) {
			break
		}
	}
	if latest.Group > 1 {
		_ = syscall.Kill(-int(latest.Group), syscall.SIGKILL)
	}
	os.Exit(0)
}

// inputBefore prefers input to the deadline, since a guard that runs late may
// have newer orders waiting.
func inputBefore(deadline time.Duration) bool {
	for {
		left := max(deadline-sharedClock(), 0)
		n, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, int(min(left, time.Hour).Milliseconds()))
		if !errors.Is(err, unix.EINTR) && (n != 0 || left < time.Hour) {
			return n > 0
		}
	}
}
