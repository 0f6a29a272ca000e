package behaviour

import (
	"context"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

const maxName = 4096

func TestBadArgumentsAreRefusedWithoutIO(t *testing.T) {
	everywhere(t, all, func(w *world) {
		p := w.process()
		calls := p.proxy.Count(faultproxy.Script())
		for _, opts := range [][]keyhold.Option{
			{keyhold.Lease(30)},
			{keyhold.Lease(10*time.Millisecond - 1)},
			{keyhold.Lease(0)},
			{keyhold.MaxHold(-time.Second)},
			{keyhold.MinHold(-time.Second)},
			{keyhold.Wait(-time.Second)},
			{keyhold.Lease(time.Minute), keyhold.MaxHold(time.Minute)},
		} {
			_ = w.refused(w.ctx, p.mu, keyhold.ErrInvalid, opts...)
		}
		for _, l := range []keyhold.Locker{p.named(""), p.named(strings.Repeat("n", maxName+1)), w.kind.New(nil, w.name)} {
			_ = w.refused(w.ctx, l, keyhold.ErrInvalid)
			w.is(l.Do(w.ctx, func(context.Context) error { return nil }), keyhold.ErrInvalid)
		}
		w.is(p.mu.Do(w.ctx, nil), keyhold.ErrInvalid)
		if calls.Fired() > 0 {
			w.Errorf("they caused %d calls", calls.Fired())
		}
	})
}

func TestTheLongestDurationsDoNotOverflow(t *testing.T) {
	everywhere(t, all, func(w *world) {
		const longest = time.Duration(math.MaxInt64)
		mu := w.process(keyhold.WithTTL(longest)).mu
		for _, opt := range []keyhold.Option{keyhold.Wait(longest), keyhold.Lease(longest), keyhold.MaxHold(longest)} {
			h := w.lock(mu, opt)
			w.outlasts(h, 20*time.Millisecond)
			w.unlock(h)
			w.freed()
		}
	})
}

func TestEveryNameIsALockOfItsOwn(t *testing.T) {
	heavy(t, all, func(w *world) {
		longest := maxName - len(w.members[len(w.members)-1].suffix)
		names := []string{
			"a", "{a}", "x{a}y", "{}", "}a{", "{{a}}", "a{", "a}", "{}{a}", "A", "a ", " ", "a\r\nb", "\x00", "\xff\xfe", "é*?[",
			"%s%d", "mode", "release 1 one 0 0", strings.Repeat("n", longest), strings.Repeat("n", longest-1) + "m",
		}
		// The prefix has no braces, so it leaves the hash tag to the name.
		prefix := keyhold.WithPrefix(w.name + ":")
		a, b := w.process(prefix), w.process(prefix)
		holds, waiters := make([]*keyhold.Hold, len(names)), make([]<-chan rig.Outcome, len(names))
		for i, name := range names {
			holds[i] = w.lock(a.named(name), keyhold.Wait(0))
		}
		for i, name := range names {
			_ = w.refused(w.ctx, b.rivalOf(name), keyhold.ErrBusy)
			waiters[i] = rig.Go(w.ctx, b.rivalOf(name))
		}
		rig.Pending(w, waiters[len(names)-1])
		for i, h := range holds {
			if len(waiters[i]) > 0 {
				w.Fatalf("%q was freed along with another name", names[i])
			}
			w.unlock(h)
			w.unlock(rig.Granted(w, waiters[i]).Hold)
		}
	})
}
