//go:build linux

package cli_test

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/rlock"
)

// A screen is a process on a terminal of its own, which does not echo.
type screen struct {
	*process
	keyboard *os.File
	seen     int
}

func onTerminal(t *testing.T, redis, program string, args ...string) *screen {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	rig.Is(t, err, nil)
	rig.Is(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), nil)
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	rig.Is(t, err, nil)
	modes, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	rig.Is(t, err, nil)
	modes.Lflag = modes.Lflag&^unix.ECHO | unix.NOFLSH
	rig.Is(t, unix.IoctlSetTermios(fd, unix.TCSETS, modes), nil)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	rig.Is(t, err, nil)
	defer tty.Close()

	// env undoes a SIGINT that the tests were started ignoring, as background jobs are.
	p := prepare(t, redis, "env", append([]string{"--default-signal", "PS1=", "TERM=dumb", program}, args...)...)
	s := &screen{process: p, keyboard: os.NewFile(uintptr(fd), "ptmx")}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr.Setctty = tty, tty, tty, true
	p.start()
	go func() { _, _ = io.Copy(&p.stdout, s.keyboard) }()
	t.Cleanup(func() { s.keyboard.Close() })
	return s
}

func interactiveShell(t *testing.T, redis string) *screen {
	return onTerminal(t, redis, "bash", "--norc", "--noediting", "+o", "history", "-ib")
}

func (s *screen) press(keys string) {
	_, err := s.keyboard.WriteString(keys)
	rig.Is(s.t, err, nil)
}

// shows waits for pattern after what it last found, and returns its last group.
func (s *screen) shows(pattern string) (found string) {
	s.t.Helper()
	re := regexp.MustCompile(pattern)
	rig.Eventually(s.t, "the screen shows "+pattern, func() bool {
		rest := s.stdout.String()[s.seen:]
		at := re.FindStringSubmatchIndex(rest)
		if at != nil {
			found, s.seen = rest[at[len(at)-2]:at[len(at)-1]], s.seen+at[1]
		}
		return at != nil
	})
	return found
}

// echoer prints its pid, and then each line of the terminal.
const echoer = `sh -c 'echo pid=$$.; exec sed -u s/^/got-/'`

func (s *screen) pid() int {
	s.t.Helper()
	pid, _ := strconv.Atoi(s.shows(`pid=(\d+)\.`))
	return pid
}

func TestCommandReadsTheTerminalAndGetsCtrlCOnce(t *testing.T) {
	t.Parallel()
	for what, redirect := range map[string]string{"in the foreground": "", "away from the terminal": " >&2 </dev/null"} {
		t.Run(what, func(t *testing.T) {
			addr, _, name := shared(t)
			s := onTerminal(t, addr, "sh", "-c", `exec keyhold run "$0" -- sh -c "$1"`+redirect, name,
				`trap 'n=$((n+1))' INT; echo ready; for i in $(seq 400); do [ "$n" ] && break; sleep 0.05; done
				echo caught; read x </dev/tty; echo "$x $n"; exit 3`)
			s.shows("ready")
			s.press("\x03")
			s.shows("caught")
			s.press("interrupts:\n")
			equal(t, s.shows(`interrupts: (\d+)`), "1")
			s.exits(3)
		})
	}
}

func TestScriptGetsItsTerminalBack(t *testing.T) {
	t.Parallel()
	addr, _, name := shared(t)
	s := onTerminal(t, addr, "sh", "-c", `keyhold run "$0" -- `+echoer+`; read x; echo "script-$x"`, name)
	s.pid()
	// No shell could resume it, so Ctrl-Z must not stop it.
	s.press("\x1aone\n\x04two\n")
	s.shows(`got-one\s+script-two`)
	s.exits(0)
}

func TestCtrlCEndsTheCallingLoopAndScript(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	loop := "for i in 1 2; do keyhold run " + name + " -- " + echoer + "; echo went-on; done"
	s := interactiveShell(t, addr)
	for _, line := range []string{loop, "bash -c " + strconv.Quote(strings.ReplaceAll(loop, "$$", "1"))} {
		s.press(line + "\n")
		s.pid()
		s.press("\x03")
		rig.Eventually(t, "the lock is free", func() bool { return len(inspect(t, c, name).Holders) == 0 })
		s.press("echo status=$?\n")
		equal(t, s.shows(`status=(\S+)`), "130")
	}
	equal(t, strings.Contains(s.stdout.String(), "went-on"), false)
}

func TestJobControl(t *testing.T) {
	t.Parallel()
	for what, rest := range map[string]string{"alone": "", "in a pipeline": " | cat"} {
		t.Run(what, func(t *testing.T) {
			addr, _, name := shared(t)
			s := interactiveShell(t, addr)
			s.press("keyhold run " + name + " -- " + echoer + rest + "\n")
			pid := s.pid()
			s.press("one\n")
			s.shows("got-one")
			s.press("\x1a")
			s.shows("Stopped")
			equal(t, state(pid), 'T')
			s.press("bg\n")
			s.shows("Stopped") // it wants the terminal
			s.press("fg\ntwo\n")
			s.shows("got-two")
			s.press("\x04echo status=$?\n")
			equal(t, s.shows(`status=(\S+)`), "0")
		})
	}
}

func TestPagerKeepsTheTerminal(t *testing.T) {
	t.Parallel()
	addr, _, name := shared(t)
	s := interactiveShell(t, addr)
	// The command asks for a password first, and the pager reads keys afterwards.
	s.press("keyhold run " + name + ` -- sh -c 'read x; echo pid=$$. >&2; echo $x; exec sleep 60' | { read x; read y </dev/tty; echo "pager-$x-$y"; cat; }` + "\n")
	s.press("one\n")
	pid := s.pid()
	s.press("two\n")
	s.shows("pager-one-two")
	s.press("\x1a")
	s.shows("Stopped")
	rig.Eventually(t, "the command is stopped", func() bool { return state(pid) == 'T' })
	s.press("kill %1\n")
	rig.Eventually(t, "the command is dead", func() bool { return !alive(pid) })
}

func TestSuspendedCommandDoesNotWakeWithoutItsLock(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	s := interactiveShell(t, addr)
	s.press("keyhold run --ttl 3 " + name + " -- " + echoer + "\n")
	pid := s.pid()
	s.press("\x1a")
	s.shows("Stopped")
	rig.Lock(t.Context(), t, rlock.New(c, name))
	equal(t, alive(pid), false)
	s.press("fg; echo status=$?\n")
	equal(t, s.shows(`status=(\S+)`), "70")
}

func TestUnlockAsks(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	h := rig.Lock(t.Context(), t, rlock.New(c, name))
	for _, step := range []struct {
		answer          string
		status, holders int
	}{{"\n", 1, 1}, {"\x04", 1, 1}, {"no\n", 1, 1}, {"Y\n", 0, 0}} {
		s := onTerminal(t, addr, binary, "unlock", name)
		s.shows(`(?s)` + regexp.QuoteMeta(h.Owner()) + `.*\[y/N\]`)
		s.press(step.answer)
		s.exits(step.status)
		equal(t, len(inspect(t, c, name).Holders), step.holders)
	}
}

func TestUnlockSparesANewHolder(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	shown := rig.Lock(t.Context(), t, rlock.New(c, name))
	s := onTerminal(t, addr, binary, "unlock", name)
	s.shows(`\[y/N\]`)
	rig.Is(t, shown.Unlock(), nil)
	next := rig.Lock(t.Context(), t, rlock.New(c, name))
	s.press("y\n")
	s.shows("changed hands")
	s.exits(75)
	rig.Is(t, next.Unlock(), nil)
}
