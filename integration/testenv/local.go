package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	psutil "github.com/shirou/gopsutil/v4/process"
)

var programs = []string{"redis-server", "valkey-server"}

type localLauncher struct{ program string }

func openLocal() (*Env, error) {
	for _, name := range programs {
		if program, err := exec.LookPath(name); err == nil {
			sweepDirs()
			return &Env{backend: Local, launcher: localLauncher{program}}, nil
		}
	}
	return nil, fmt.Errorf("testenv: no %s on the PATH", strings.Join(programs, " or "))
}

func (l localLauncher) describe() string { return l.program }

func (localLauncher) close() {}

func (l localLauncher) create(_ context.Context, args []string, files map[string][]byte) (instance, error) {
	dir, err := os.MkdirTemp("", dirPrefix+owner()+"+")
	if err != nil {
		return nil, err
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return nil, errors.Join(err, os.RemoveAll(dir))
		}
	}
	return &process{program: l.program, args: args, dir: dir}, nil
}

type process struct {
	program string
	args    []string
	dir     string
	running *os.Process   // nil until started
	done    chan struct{} // closed when running has ended
}

func (p *process) logPath() string { return filepath.Join(p.dir, "output.log") }

func (p *process) start(context.Context) error {
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.program, p.args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = p.dir, log, log, dieWithParent()
	started, done := make(chan error), make(chan struct{})
	go supervise(cmd, started, done)
	if err := <-started; err != nil {
		return err
	}
	p.running, p.done = cmd.Process, done
	return nil
}

// supervise keeps a thread for as long as the server runs: Linux sends the death
// signal when the thread that forked ends, not the process.
func supervise(cmd *exec.Cmd, started chan<- error, done chan<- struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(done)
	started <- cmd.Start()
	_ = cmd.Wait() // Being killed is how it is meant to end.
}

func (p *process) kill(ctx context.Context) error {
	if p.exited(ctx) {
		return nil
	}
	if err := p.running.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-p.done
	return nil
}

func (p *process) setPaused(ctx context.Context, paused bool) error {
	if p.exited(ctx) {
		return errors.New("the process has exited")
	}
	proc := &psutil.Process{Pid: int32(p.running.Pid)}
	if !paused {
		return proc.ResumeWithContext(ctx)
	}
	if err := proc.SuspendWithContext(ctx); err != nil {
		return err
	}
	// The signal is only queued so far.
	return await(ctx, "the process to stop", func(ctx context.Context) error {
		status, err := proc.StatusWithContext(ctx)
		if err == nil && !slices.Contains(status, psutil.Stop) {
			err = fmt.Errorf("its status is %v", status)
		}
		return err
	})
}

func (p *process) exited(context.Context) bool {
	select {
	case <-p.done:
		return true
	default:
		return p.running == nil
	}
}

func (p *process) output(context.Context) string {
	text, err := os.ReadFile(p.logPath())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *process) remove(ctx context.Context) error {
	return errors.Join(p.kill(ctx), os.RemoveAll(p.dir))
}
