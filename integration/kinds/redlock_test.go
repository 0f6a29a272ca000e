package kinds

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
)

// A fleet is one name on independent servers.
type fleet struct {
	*testing.T
	servers []*testenv.Server
	name    string
	// minority is how many servers a hold can do without.
	minority int
}

// eachFleet runs the tests one after another, on three servers and on five.
func eachFleet(t *testing.T, tests map[string]func(fleet)) {
	t.Parallel()
	for _, n := range []int{3, 5} {
		t.Run(fmt.Sprint(n, " servers"), func(t *testing.T) {
			t.Parallel()
			servers := testenv.NewServers(t, n)
			for name, test := range tests {
				t.Run(name, func(t *testing.T) { test(fleet{t, servers, rig.Name(), n / 2}) })
			}
		})
	}
}

// A process has a client of each server, behind a proxy of its own.
type process struct {
	*redlock.Mutex
	clients []*keyhold.Client
	links   []*faultproxy.Proxy
}

func (f fleet) process(opts ...keyhold.ClientOption) process {
	var p process
	for _, server := range f.servers {
		c, link := rig.Proxied(f, server, opts...)
		f.Cleanup(link.Heal)
		p.clients, p.links = append(p.clients, c), append(p.links, link)
	}
	p.Mutex = redlock.New(p.clients, f.name)
	return p
}

// connected returns a process that has reached every server, loaded the script
// there, and has no call under way. Locking and unlocking once would not do: both
// return on a majority, so a slow server can look free and grant that lock later.
func (f fleet) connected() process {
	p := f.process()
	for _, c := range p.clients {
		inspect(f, rlock.New(c, f.name))
	}
	return p
}

func sever(links []*faultproxy.Proxy) {
	for _, link := range links {
		link.Refuse()
		link.Cut()
	}
}

func heal(links []*faultproxy.Proxy) {
	for _, link := range links {
		link.Heal()
	}
}

func (f fleet) each(servers []*testenv.Server, do func(*testenv.Server, context.Context) error) {
	f.Helper()
	for _, server := range servers {
		rig.Is(f, do(server, context.Background()), nil)
	}
}

func (f fleet) wipe(servers []*testenv.Server) {
	for _, server := range servers {
		must(server.Admin().FlushAll(f.Context()).Result())
	}
}

func (f fleet) awaitEverywhere(h *keyhold.Hold, count string) {
	f.Helper()
	rig.Eventually(f, "every server has the hold", func() bool {
		rig.Is(f, h.Err(), nil)
		return !slices.ContainsFunc(f.servers, func(s *testenv.Server) bool {
			return s.Admin().HGet(f.Context(), f.name, h.Owner()).Val() != count
		})
	})
}

func (f fleet) awaitFree(servers []*testenv.Server) {
	f.Helper()
	rig.Eventually(f, "the servers are free", func() bool {
		return !slices.ContainsFunc(servers, func(s *testenv.Server) bool { return exists(s.Admin(), f.name) })
	})
}

// occupy takes the name on single servers.
func (f fleet) occupy(servers []*testenv.Server) (holds []*keyhold.Hold) {
	for _, server := range servers {
		holds = append(holds, try(f, rlock.New(rig.Client(f, server), f.name)))
	}
	return holds
}

// despite checks the lock while a fault lasts, and that the fault leaves nothing behind.
func despite(fault func(f fleet, links []*faultproxy.Proxy) (end func())) func(fleet) {
	return func(f fleet) {
		p, rival := f.process(short), f.process(short)
		h := rig.Lock(f.Context(), f, p)
		f.awaitEverywhere(h, "1")
		func() {
			defer fault(f, slices.Concat(p.links[:f.minority], rival.links[:f.minority]))()
			outlives(f, h, shortTTL+shortTTL/2)
			tryFails(f, rival, keyhold.ErrBusy)
			unlock(f, h)

			// To wait for a sick server costs a second a call, or a quarter at best.
			began := time.Now()
			for i := 0; i < 80; i++ {
				unlock(f, rig.Lock(f.Context(), f, p))
				if time.Since(began) > rig.Patience {
					f.Fatalf("only %d rounds in %v", i, rig.Patience)
				}
			}
			contend(f.T, 10, p, rival, rival)
		}()
		f.awaitFree(f.servers)
	}
}

func TestARedlockDoesWithoutAMinority(t *testing.T) {
	type action = func(*testenv.Server, context.Context) error
	between := func(begin, end action) func(fleet) {
		return despite(func(f fleet, _ []*faultproxy.Proxy) func() {
			f.each(f.servers[:f.minority], begin)
			return func() { f.each(f.servers[:f.minority], end) }
		})
	}
	eachFleet(t, map[string]func(fleet){
		"killed": between((*testenv.Server).Kill, (*testenv.Server).Restart),
		"paused": between((*testenv.Server).Pause, (*testenv.Server).Resume),
		"black-holed": despite(func(_ fleet, links []*faultproxy.Proxy) func() {
			for _, link := range links {
				link.BlackHole()
			}
			return func() { heal(links) }
		}),
	})
}

func TestARedlockAndServersThatForget(t *testing.T) {
	eachFleet(t, map[string]func(fleet){
		"a wiped minority is taken back with its count": func(f fleet) {
			p := f.process(short)
			outer := rig.Lock(f.Context(), f, p)
			inner := rig.Lock(outer.Context(), f, p)
			f.awaitEverywhere(outer, "2")
			f.wipe(f.servers[:f.minority])
			tryFails(f, f.process(), keyhold.ErrBusy)
			f.awaitEverywhere(outer, "2")
			unlock(f, inner, outer)
			f.awaitFree(f.servers)
		},
		"a hold outlives a rolling restart with a rival waiting": func(f fleet) {
			h := rig.Lock(f.Context(), f, f.process(short))
			rival := rig.Go(f.Context(), f.process(short))
			for i := range f.servers {
				f.awaitEverywhere(h, "1")
				f.each(f.servers[i:i+1], (*testenv.Server).Restart)
			}
			f.awaitEverywhere(h, "1")
			equal(f, "the rival has stopped waiting", len(rival) > 0, false)
			unlock(f, h)
			next := granted(f, rival)
			equal(f, "the fence has risen", next.Fence() > h.Fence(), true)
			unlock(f, next)
		},
		"a wiped majority is a loss and is never recreated": func(f fleet) {
			p := f.process(keyhold.WithTTL(9 * time.Second))
			h := rig.Lock(f.Context(), f, p)
			until := h.ValidUntil().Add(10 * time.Millisecond)
			// Wipe just after a renewal, so that none sees half of it.
			rig.Eventually(f, "it is renewed", func() bool { return h.ValidUntil().After(until) })
			f.awaitEverywhere(h, "1")
			var takes []*faultproxy.Rule
			for _, link := range p.links {
				takes = append(takes, link.Count(faultproxy.Script("try ")))
			}
			f.wipe(f.servers[:f.minority+1])
			until = h.ValidUntil()
			lost(f, h)
			equal(f, "a renewal found out, before the lease ended", time.Now().Before(until), true)
			f.awaitFree(f.servers)
			for _, rule := range takes {
				equal(f, "attempts to take a server back", rule.Fired(), 0)
			}
			rig.Is(f, h.Unlock(), keyhold.ErrLost)
		},
		"a bare majority is lost with one of its servers": func(f fleet) {
			f.occupy(f.servers[:f.minority])
			h := rig.Lock(f.Context(), f, f.process(short))
			f.wipe(f.servers[f.minority : f.minority+1])
			lost(f, h)
			f.awaitFree(f.servers[f.minority:])
		},
	})
}

func TestTheQuorumOfARedlock(t *testing.T) {
	eachFleet(t, map[string]func(fleet){
		"contenders exclude each other with rising fences": func(f fleet) {
			p := f.process()
			contend(f.T, 15, p, p, f.process(), f.process())
		},
		"a minority is undone and nothing is queued": func(f fleet) {
			blockers := f.occupy(f.servers[:f.minority+1])
			p := f.process()
			tryFails(f, p, keyhold.ErrBusy)
			f.awaitFree(f.servers[f.minority+1:])
			joins := p.links[0].Count(faultproxy.Script("join "))
			refused(f, rig.Go(f.Context(), p, keyhold.Wait(200*time.Millisecond)), keyhold.ErrBusy)
			f.awaitFree(f.servers[f.minority+1:])
			equal(f, "requests for a place", joins.Fired(), 0)

			waiting := rig.Go(f.Context(), p)
			unlock(f, blockers[0])
			unlock(f, granted(f, waiting))
			unlock(f, blockers[1:]...)
		},
		"a missing server is taken as soon as it is free": func(f fleet) {
			blockers := f.occupy(f.servers[:f.minority])
			h := try(f, f.process(keyhold.WithTTL(time.Hour)))
			outlives(f, h, 300*time.Millisecond)
			unlock(f, blockers...)
			f.awaitEverywhere(h, "1")
			unlock(f, h)
		},
		// Waiters that sit on their shares for most of the time would split every vote.
		"a share that a silent server leaves short is mostly free": func(f fleet) {
			blockers := f.occupy(f.servers[f.minority : f.minority+1])
			p := f.process()
			unlock(f, try(f, p))
			for _, link := range p.links[:f.minority] {
				link.BlackHole()
			}
			last := len(f.servers) - 1
			attempts := p.links[last].Count(faultproxy.Script("try "))
			waiting := rig.Go(f.Context(), p)
			rig.Eventually(f, "the waiter has backed off in full", func() bool { return attempts.Fired() > 10 })
			rig.AtBest(f, "looks of 100 that find the share taken", 65, func() (taken int) {
				for range 100 {
					if time.Sleep(10 * time.Millisecond); exists(f.servers[last].Admin(), f.name) {
						taken++
					}
				}
				return taken
			})
			unlock(f, blockers...)
			unlock(f, granted(f, waiting))
		},
		"a slow server is awaited when it decides the vote": func(f fleet) {
			blockers := f.occupy(f.servers[:f.minority])
			p := f.process()
			p.links[f.minority].On(faultproxy.Script("try "), faultproxy.DelayReply(80*time.Millisecond))
			unlock(f, granted(f, rig.Go(f.Context(), p)))
			unlock(f, granted(f, rig.Go(f.Context(), p, keyhold.Wait(time.Minute))))
			unlock(f, blockers...)
		},
		"a late grant is given the count": func(f fleet) {
			p := f.connected()
			late := p.links[0].Once(faultproxy.Script("try "), faultproxy.HoldRequest())
			early := p.links[0].Once(faultproxy.Script("count "), faultproxy.DelayReply(time.Millisecond))
			renewals := p.links[0].On(faultproxy.Script("renew "), faultproxy.HoldRequest()) // or a repair would set it
			outer := try(f, p)
			rig.Is(f, late.Wait(f.Context()), nil)
			inner := rig.Lock(outer.Context(), f, p)
			rig.Is(f, early.Wait(f.Context()), nil)
			must(early.Replies(f.Context()))
			late.Release()
			f.awaitEverywhere(outer, "2")
			renewals.Release()
			unlock(f, inner, outer)
		},
		"a late grant is removed": func(f fleet) {
			p := f.connected()
			late := p.links[0].Once(faultproxy.Script("try "), faultproxy.HoldRequest())
			unlock(f, try(f, p))
			rig.Is(f, late.Wait(f.Context()), nil)
			rig.Deliver(f, late)
			f.awaitFree(f.servers)
		},
		"a majority that is down is an outage and ends the hold": func(f fleet) {
			p := f.process(short)
			h := rig.Lock(f.Context(), f, p)
			sever(p.links[:f.minority+1])
			tryFails(f, p, keyhold.ErrUnavailable)
			next := rig.Lock(f.Context(), f, f.process())
			rig.Is(f, h.Err(), keyhold.ErrLost)
			unlock(f, next)
			refused(f, rig.Go(f.Context(), p), keyhold.ErrUnavailable)
			f.awaitFree(f.servers)
		},
		"validity counts from the start of the attempt": func(f fleet) {
			const lease, delay = time.Minute, time.Second
			p := f.process()
			var replies []*faultproxy.Rule
			for _, link := range p.links {
				replies = append(replies, link.On(faultproxy.Script("try "), faultproxy.DelayReply(delay)))
			}
			outcome := rig.Go(f.Context(), p, keyhold.Lease(lease))
			rig.Is(f, replies[0].Wait(f.Context()), nil)
			asked := time.Now()
			h := granted(f, outcome)
			if lasts := h.ValidUntil().Sub(asked); lasts > lease-lease/200 {
				f.Fatalf("a lease of %v is relied on for %v", lease, lasts)
			}
			unlock(f, h)
			f.awaitFree(f.servers)

			_, err := p.TryLock(f.Context(), keyhold.Lease(delay/2))
			rig.Is(f, err, keyhold.ErrUnavailable)
		},
		"a fence from a fast clock reaches the next majority": func(f fleet) {
			const prefix = "fast:" // for a fence counter of its own
			space := keys.Space(prefix)
			ahead := time.Now().Add(time.Hour).UnixMicro()
			must(f.servers[0].Admin().Set(f.Context(), space.InSlot(space.Name(f.name).Slot, "fence"), ahead, time.Hour).Result())
			first, second := f.process(keyhold.WithPrefix(prefix)), f.process(keyhold.WithPrefix(prefix))
			// Their majorities share only the middle server.
			sever(first.links[f.minority+1:])
			sever(second.links[:f.minority])
			before := rig.Lock(f.Context(), f, first)
			unlock(f, before)
			after := rig.Lock(f.Context(), f, second)
			if before.Fence() <= ahead || after.Fence() <= before.Fence() {
				f.Fatalf("the counter was %d, and the fences are %d and %d", ahead, before.Fence(), after.Fence())
			}
			unlock(f, after)
		},
	})
}
