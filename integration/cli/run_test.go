//go:build linux

package cli_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rlock"
)

// holding starts a run that holds its lock until its stdin is closed.
func holding(t *testing.T, addr, name string, flags ...string) *process {
	t.Helper()
	p := start(t, addr, slices.Concat([]string{"run", name}, flags, []string{"--", "sh", "-c", "echo in; cat"})...)
	p.stdout.await(t, "in\n")
	return p
}

func (p *process) finish() {
	p.t.Helper()
	p.stdin.Close()
	p.exits(0)
}

func TestRunPassesEverythingThrough(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	before := rig.Lock(t.Context(), t, rlock.New(c, name))
	rig.Is(t, before.Unlock(), nil)

	p := prepare(t, addr, binary, "run", name, "--", "sh", "-c",
		`echo "$KEYHOLD_FENCE"; echo "$KEYHOLD_NAME|$1|$2|$(cat)"; echo oops >&2; exit 42`, "sh", "$HOME *; x", "--wait")
	p.cmd.Env = append(p.cmd.Env, "KEYHOLD_NAME=outer", "KEYHOLD_FENCE=1")
	p.start()
	_, _ = io.WriteString(p.stdin, "typed")
	p.stdin.Close()
	fence, rest, _ := strings.Cut(p.exits(42).stdout.String(), "\n")
	equal(t, rest, name+"|$HOME *; x|--wait|typed\n")
	equal(t, p.stderr.String(), "oops\n")
	equal(t, len(inspect(t, c, name).Holders), 0)
	after := rig.Lock(t.Context(), t, rlock.New(c, name))
	if n, _ := strconv.ParseInt(fence, 10, 64); n <= before.Fence() || n >= after.Fence() {
		t.Errorf("the fence %s is not between %d and %d", fence, before.Fence(), after.Fence())
	}
	start(t, addr, "run", "--", "-"+name, "--", "sh", "-c", "kill -SEGV $$").exits(128 + 11)
}

func TestCommandThatCannotRun(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	dir := t.TempDir()
	rig.Is(t, os.WriteFile(dir+"/data", nil, 0o600), nil)
	rig.Is(t, os.WriteFile(dir+"/garbage", []byte("\x00\x01"), 0o700), nil)
	for command, status := range map[string]int{"no-such-command": 127, dir + "/none": 127, "": 127, dir: 126, dir + "/data": 126, dir + "/garbage": 126} {
		contains(t, &start(t, addr, "run", name, "--", command).exits(status).stderr, "cannot run "+strconv.Quote(command))
		equal(t, len(inspect(t, c, name).Holders), 0)
	}
}

func TestBusy(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t, keyhold.WithLabel("web-1"))
	rig.Lock(t.Context(), t, rlock.New(c, name))
	for flags, least := range map[string]time.Duration{"-n": 0, "-w0": 0, "-w 0.4": 400e6, "-w.4": 400e6, "--wait=400ms": 400e6} {
		began := time.Now()
		p := start(t, addr, slices.Concat([]string{"run", name}, strings.Fields(flags), []string{"--", "echo", "ran"})...).exits(75)
		if took := time.Since(began); took < least {
			t.Errorf("%s gave up after %v", flags, took)
		}
		contains(t, &p.stderr, "is busy, held by web-1")
		equal(t, p.stdout.String(), "")
	}
	equal(t, start(t, addr, "run", "-qn", name, "--", "true").exits(75).stderr.String(), "")
	equal(t, len(inspect(t, c, name).Waiters), 0)
	contains(t, &start(t, addr, "run", "-s", name, "--", "true").exits(65).stderr, "not a lock of this kind")
}

func TestFairWaitersSayWhomTheyWaitForAndRunInOrder(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	log := filepath.Join(t.TempDir(), "log")
	first := holding(t, addr, name, "--fair", "--label", "first")
	var waiters []*process
	for i := range 3 {
		// With a long lease, a grant that lasted only as long as its place in the queue would look lapsed.
		p := start(t, addr, "run", "--fair", "--ttl", "1h", name, "--", "sh", "-c", fmt.Sprintf("echo %d >>$0; sleep 0.1; echo %[1]d >>$0", i), log)
		awaitWaiters(t, c, name, i+1)
		waiters = append(waiters, p)
	}
	first.finish()
	for _, p := range waiters {
		equal(t, p.exits(0).stderr.String(), fmt.Sprintf("keyhold: waiting for %q, held by first\n", name))
	}
	order, _ := os.ReadFile(log)
	equal(t, string(order), "0\n0\n1\n1\n2\n2\n")
}

func TestSharedKinds(t *testing.T) {
	t.Parallel()
	addr, _, _ := shared(t)
	for together, excluded := range map[string]string{"-s": "--write", "--permits=2": "--permits=2"} {
		name := rig.Name()
		a, b := holding(t, addr, name, together), holding(t, addr, name, together)
		start(t, addr, "run", "-n", excluded, name, "--", "true").exits(75)
		a.finish()
		b.finish()
		start(t, addr, "run", "-n", excluded, name, "--", "true").exits(0)
	}
}

func TestMinHoldKeepsTheLockWithoutKeepingTheProcess(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	start(t, addr, "run", "--min-hold", "10m", name, "--", "true").exits(0)
	if left := inspect(t, c, name).TTL; left < 9*time.Minute || left > 10*time.Minute {
		t.Errorf("the lock has %v left", left)
	}
}

func TestSignalsAreForwardedAndTheLockOutlastsTheCommand(t *testing.T) {
	t.Parallel()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		addr, c, name := shared(t)
		p := start(t, addr, "run", name, "--", "sh", "-c", fmt.Sprintf(`trap 'echo caught; read x; exit 7' %d; echo in; read x`, sig))
		rig.Eventually(t, "the shell reads", func() bool { return p.stdout.String() != "" })
		p.signal(sig)
		p.stdout.await(t, "caught")
		equal(t, len(inspect(t, c, name).Holders), 1)
		p.stdin.Close()
		p.exits(7)
		equal(t, len(inspect(t, c, name).Holders), 0)
	}
}

func TestSignalWhileWaitingLeavesTheQueue(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	rig.Lock(t.Context(), t, rlock.New(c, name))
	p := start(t, addr, "run", name, "--", "echo", "ran")
	awaitWaiters(t, c, name, 1)
	p.signal(syscall.SIGTERM)
	equal(t, p.exits(128+15).stdout.String(), "")
	equal(t, len(inspect(t, c, name).Waiters), 0)
}

func TestNohupIsRespected(t *testing.T) {
	t.Parallel()
	addr, _, name := shared(t)
	p := prepare(t, addr, "nohup", binary, "run", name, "--", "sh", "-c", "kill -HUP $$ $PPID; echo survived").start()
	equal(t, p.exits(0).stdout.String(), "survived\n")
}

func TestWhatTheCommandLeavesBehindIsStoppedBeforeTheRelease(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	p := start(t, addr, "run", "--ttl=4", name, "--", "sh", "-c", `trap '' TERM; sleep 60 & echo $!`)
	orphan := p.pids()[0]
	rig.Lock(t.Context(), t, rlock.New(c, name))
	equal(t, alive(orphan), false)
	contains(t, &p.exits(0).stderr, "left behind")

	p = start(t, addr, "run", rig.Name(), "--", "sh", "-c", `echo $(setsid sh -c 'echo $$; exec sleep 60 >&- 2>&-' &)`)
	daemon := p.exits(0).pids()[0]
	equal(t, alive(daemon), true)
	rig.Is(t, syscall.Kill(daemon, syscall.SIGKILL), nil)
}
