//go:build linux

package cli_test

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rlock"
)

// stubborn prints its own pid and a grandchild's, and neither ends on TERM.
const stubborn = `trap '' TERM; sleep 60 & trap 'echo TERM' TERM; echo $$ $!; while kill -0 $!; do wait; done`

// supervised returns the pids of stubborn once keyhold has finished starting it.
func (p *process) supervised() []int {
	pids := p.pids()
	p.signal(syscall.SIGTERM)
	p.stdout.await(p.t, "TERM")
	return pids
}

func proxied(t *testing.T, addr string) *faultproxy.Proxy {
	proxy, err := faultproxy.Start(addr)
	rig.Is(t, err, nil)
	t.Cleanup(func() { proxy.Close() })
	return proxy
}

func TestCutOffCommandIsDeadBeforeTheNextHolder(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	proxy := proxied(t, addr)
	p := start(t, proxy.Addr(), "run", "--ttl", "4", name, "--", "sh", "-c", stubborn)
	pids := p.pids()
	proxy.BlackHole()
	rig.Lock(t.Context(), t, rlock.New(c, name))
	equal(t, slices.ContainsFunc(pids, alive), false)
	contains(t, &p.exits(70).stdout, "TERM")
	contains(t, &p.stderr, name, "could not be renewed", "the command was stopped")
}

func TestRenewalCarriesACommandThroughAShortOutage(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	proxy := proxied(t, addr)
	const ttl = 4 * time.Second
	p := holding(t, proxy.Addr(), name, "--ttl", ttl.String())
	began, owner := time.Now(), inspect(t, c, name).Holders[0].Owner
	proxy.Once(faultproxy.Script(name, "renew"), faultproxy.Fail("LOADING Redis is loading"))
	p.stderr.await(t, "keyhold: renewal failed, and is being retried: redis is unavailable: LOADING")
	rig.Eventually(t, "the first lease is over", func() bool { return time.Since(began) > ttl })
	equal(t, inspect(t, c, name).Holders[0].Owner, owner)
	p.finish()
}

func TestLossIsNeverSuccess(t *testing.T) {
	t.Parallel()
	for what, script := range map[string]string{
		"exits 0 on TERM": `trap 'echo TERM; exit 0' TERM; echo $$; read x`,
		"ignores TERM":    stubborn,
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			addr, _, name := shared(t)
			p := start(t, addr, "run", "--ttl=3", name, "--", "sh", "-c", script)
			pids := p.pids()
			start(t, addr, "unlock", "-y", name).exits(0)
			contains(t, &p.exits(70).stdout, "TERM")
			contains(t, &p.stderr, "Redis no longer has it")
			equal(t, slices.ContainsFunc(pids, alive), false)
		})
	}
	t.Run("found out only by the release", func(t *testing.T) {
		addr, _, name := shared(t)
		contains(t, &start(t, addr, "run", name, "--", binary, "unlock", "-y", name).exits(70).stderr, "ran on without it")
	})
}

func TestFrozenKeyholdLeavesNoCommandRunning(t *testing.T) {
	t.Parallel()
	addr, c, name := shared(t)
	p := start(t, addr, "run", "--ttl=4", name, "--", "sh", "-c", stubborn)
	pids := p.supervised()
	p.signal(syscall.SIGSTOP)
	next := rig.Lock(t.Context(), t, rlock.New(c, name))
	equal(t, slices.ContainsFunc(pids, alive), false)
	p.signal(syscall.SIGCONT)
	p.exits(70)
	rig.Is(t, next.Unlock(), nil)
}

func TestKilledKeyholdTakesTheWholeGroupWithIt(t *testing.T) {
	t.Parallel()
	addr, _, name := shared(t)
	p := start(t, addr, "run", "--ttl=1m", name, "--", "sh", "-c", stubborn)
	pids := p.supervised()
	p.signal(syscall.SIGKILL)
	rig.Eventually(t, "the group is dead", func() bool { return !slices.ContainsFunc(pids, alive) })
}

func TestUnconfirmedReleaseKeepsTheCommandsStatus(t *testing.T) {
	t.Parallel()
	addr, _, name := shared(t)
	proxy := proxied(t, addr)
	p := holding(t, proxy.Addr(), name)
	proxy.On(faultproxy.Script(name), faultproxy.Fail("NOPERM this user has no permissions"))
	p.finish()
	contains(t, &p.stderr, "release not confirmed", "NOPERM")
}
