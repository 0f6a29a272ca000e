//go:build unix

package job

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// Signals returns a channel of the signals that would otherwise end this process.
// Those that it was told to ignore, as by nohup, stay ignored for the command too.
func Signals() chan os.Signal {
	signals := make(chan os.Signal, 64)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed stderr must not end the job
	return signals
}

// A group is the command's process group.
type group struct {
	id       int // also the command's pid
	signals  chan os.Signal
	guard    *guard
	terminal *terminal // nil if there is none
	deadline time.Time // when the guard kills it

	exited      bool // the command itself has
	interrupted bool // SIGINT was forwarded
	suspending  bool // SIGTSTP was forwarded
}

func start(cmd *exec.Cmd, deadline time.Time, signals chan os.Signal) (*group, error) {
	guard, err := startGuard()
	if err != nil {
		return nil, fmt.Errorf("start its guard: %v", err) //nolint:errorlint // must not pass for the command's own failure
	}
	g := &group{signals: signals, guard: guard, terminal: openTerminal(signals)}
	signal.Notify(signals, syscall.SIGCHLD, syscall.SIGCONT, syscall.SIGTSTP, syscall.SIGWINCH)

	runtime.LockOSThread() // the parent-death signal follows the thread
	attr := &syscall.SysProcAttr{Setpgid: true}
	adopt(attr)
	g.terminal.prepare(attr)
	// Not cmd.Start, whose Wait could not report a stop.
	g.id, err = syscall.ForkExec(cmd.Path, cmd.Args, &syscall.ProcAttr{Env: cmd.Environ(), Files: []uintptr{0, 1, 2}, Sys: attr})
	if err != nil {
		g.close()
		return nil, err
	}
	g.extend(deadline)
	return g, nil
}

func (g *group) close() {
	g.guard.dismiss()
	g.terminal.close()
}

// extend moves the deadline, and ignores the jitter of reading two clocks.
func (g *group) extend(deadline time.Time) {
	if deadline.Sub(g.deadline).Abs() > time.Millisecond {
		g.deadline = deadline
		g.guard.order(g.id, deadline)
	}
}

// signal fails only if nobody is left whom this user may signal.
func (g *group) signal(sig syscall.Signal) { _ = syscall.Kill(-g.id, sig) }

func (g *group) terminate() {
	g.signal(syscall.SIGTERM)
	g.signal(syscall.SIGCONT)
}

func (g *group) kill() { g.signal(syscall.SIGKILL) }

func (g *group) empty() bool { return syscall.Kill(-g.id, 0) != nil }

func (g *group) forward(sig os.Signal) {
	switch sig {
	case syscall.SIGCHLD:
		return
	case syscall.SIGTTIN, syscall.SIGTTOU:
		// A neighbour in the pipeline, such as a pager, wants the terminal.
		if g.terminal.reclaim() {
			_ = syscall.Kill(0, syscall.SIGCONT) // cannot fail: this process is in the group
			g.terminal.wanted = false
			return
		}
		sig = syscall.SIGTSTP
	case syscall.SIGCONT:
		g.suspending = false
		g.terminal.resume(g.id)
	case syscall.SIGINT:
		g.interrupted = true
	}
	g.suspending = g.suspending || sig == syscall.SIGTSTP
	g.signal(sig.(syscall.Signal))
}

// reap collects every child that has changed, adopted ones too, and reports
// whether the command has exited.
func (g *group) reap(r *Result) bool {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil)
		switch {
		case pid <= 0:
			return g.exited
		case pid == g.guard.pid && !status.Stopped():
			g.guard.pid = 0
		case pid != g.id:
		case status.Stopped():
			g.stopped(status.StopSignal())
		case status.Signaled():
			g.exited, r.Status = true, 128+int(status.Signal())
			if status.Signal() == syscall.SIGINT && g.interrupted {
				r.Interrupt = Received
			} else if status.Signal() == syscall.SIGINT && g.terminal.isLent() {
				r.Interrupt = Diverted
			}
		default:
			g.exited, r.Status = true, status.ExitStatus()
		}
	}
}

// stopped does what the kernel and the shell would have done, had the command
// been in this process's group.
func (g *group) stopped(by syscall.Signal) {
	t := g.terminal
	needsTerminal := by == syscall.SIGTTIN || by == syscall.SIGTTOU
	switch {
	case t == nil:
		// No shell is waiting. The lock is kept, and renewed, until the command goes on.
	case needsTerminal && t.lend(g.id):
		g.signal(syscall.SIGCONT)
	case !underJobControl():
		if by == syscall.SIGTSTP {
			g.signal(syscall.SIGCONT) // Ctrl-Z does nothing where nobody could type fg
		}
	case t.reclaim() || needsTerminal:
		_ = syscall.Kill(0, syscall.SIGSTOP)
	case g.suspending:
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
}
