//go:build linux

// Package cli_test drives the built keyhold command against real servers.
package cli_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
)

var binary string

func TestMain(m *testing.M) {
	rig.Overlap(6)
	dir, err := os.MkdirTemp("", "keyhold-cli")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "keyhold")
	code := 1
	if err := rig.Build(".", binary, "../../cmd/keyhold"); err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = testenv.Main(m)
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// A transcript is output that can be read while it grows.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func (o *transcript) await(t *testing.T, text string) {
	t.Helper()
	rig.Eventually(t, fmt.Sprintf("the output has %q", text), func() bool { return strings.Contains(o.String(), text) })
}

// A process is a program in a session of its own, away from the terminal of the tests.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr transcript
	exited         chan struct{}
}

func prepare(t *testing.T, redis, program string, args ...string) *process {
	p := &process{t: t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.cmd.Env = []string{"KEYHOLD_REDIS=" + redis, "PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"),
		"GORACE=atexit_sleep_ms=0 halt_on_error=1"}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return p
}

func (p *process) start() *process {
	t := p.t
	t.Helper()
	if p.cmd.Stdin == nil {
		var err error
		p.stdin, err = p.cmd.StdinPipe()
		rig.Is(t, err, nil)
	}
	rig.Is(t, p.cmd.Start(), nil)
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		if t.Failed() {
			t.Logf("%.200q\nstdout: %.1000s\nstderr: %.1000s", p.cmd.Args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func start(t *testing.T, redis string, args ...string) *process {
	t.Helper()
	return prepare(t, redis, binary, args...).start()
}

// exits waits for the end of the process and of its output.
func (p *process) exits(want int) *process {
	p.t.Helper()
	rig.Receive(p.t, "the process to exit", p.exited)
	if got := p.cmd.ProcessState.ExitCode(); got != want {
		p.t.Fatalf("%q ended with %v, want status %d", p.cmd.Args, p.cmd.ProcessState, want)
	}
	return p
}

func (p *process) signal(sig syscall.Signal) {
	p.t.Helper()
	rig.Is(p.t, p.cmd.Process.Signal(sig), nil)
}

// pids returns the numbers on the first line of stdout.
func (p *process) pids() (pids []int) {
	p.t.Helper()
	p.stdout.await(p.t, "\n")
	line, _, _ := strings.Cut(p.stdout.String(), "\n")
	for field := range strings.FieldsSeq(line) {
		pid, err := strconv.Atoi(field)
		rig.Is(p.t, err, nil)
		pids = append(pids, pid)
	}
	return pids
}

func contains(t *testing.T, output fmt.Stringer, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(output.String(), part) {
			t.Errorf("%q is missing from:\n%s", part, output)
		}
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

// state returns a process's state letter, or Z if it is gone.
func state(pid int) byte {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 'Z'
	}
	return stat[bytes.LastIndexByte(stat, ')')+2]
}

func alive(pid int) bool { return state(pid) != 'Z' && state(pid) != 'X' }

// shared returns the address of the shared server, a client of it, and a fresh name.
func shared(t *testing.T, opts ...keyhold.ClientOption) (addr string, c *keyhold.Client, name string) {
	d := testenv.Shared(t, testenv.SingleTopology)
	return d.Servers()[0].Addr(), rig.Client(t, d, opts...), rig.Name()
}

func inspect(t *testing.T, c *keyhold.Client, name string) keyhold.State {
	t.Helper()
	s, err := rlock.New(c, name).Inspect(t.Context())
	rig.Is(t, err, nil)
	return s
}

func awaitWaiters(t *testing.T, c *keyhold.Client, name string, n int) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(n, " wait"), func() bool { return len(inspect(t, c, name).Waiters) == n })
}

// closedPort returns an address that refuses connections. It stays bound, so that
// no server can take it.
func closedPort(t *testing.T) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	rig.Is(t, err, nil)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	rig.Is(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), nil)
	bound, err := syscall.Getsockname(fd)
	rig.Is(t, err, nil)
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(bound.(*syscall.SockaddrInet4).Port))
}
