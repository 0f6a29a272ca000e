package job

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// Signals returns a channel of the signals that would otherwise end this process.
func Signals() chan os.Signal {
	signals := make(chan os.Signal, 64)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return signals
}

// ServeGuard returns at once, since Windows has no guard.
func ServeGuard() {}

// Raise does nothing, since the console tells every process of Ctrl-C.
func (Interrupt) Raise() {}

// A group is, on Windows, the command alone.
type group struct {
	cmd      *exec.Cmd
	exited   chan struct{}
	deadline time.Time
}

func start(cmd *exec.Cmd, deadline time.Time, signals chan os.Signal) (*group, error) {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	g := &group{cmd: cmd, exited: make(chan struct{}), deadline: deadline}
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(g.exited)
		signals <- nil // wakes Run
	}()
	return g, nil
}

func (g *group) close()                    {}
func (g *group) extend(deadline time.Time) { g.deadline = deadline }
func (g *group) forward(os.Signal)         {} // the console has told the command too
func (g *group) terminate()                { g.kill() }
func (g *group) kill()                     { _ = g.cmd.Process.Kill() }
func (g *group) empty() bool               { return true }

func (g *group) reap(r *Result) bool {
	select {
	case <-g.exited:
		r.Status = g.cmd.ProcessState.ExitCode()
		return true
	default:
		return false
	}
}
