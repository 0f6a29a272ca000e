package behaviour

import (
	"context"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/redlock"
)

// A process stands for one instance of a service: a Client for each server, with
// one proxy in front of them all.
type process struct {
	w       *world
	rdbs    []redis.UniversalClient
	clients []*keyhold.Client
	proxy   *faultproxy.Proxy
	// mu is the lock under test, and rival conflicts with it.
	mu, rival keyhold.Locker
}

// process returns one that has reached its servers, and they know its scripts.
func (w *world) process(opts ...keyhold.ClientOption) *process {
	w.Helper()
	return w.warm(w.coldProcess(func(*redis.UniversalOptions) {}, opts...))
}

func (w *world) warm(p *process) *process {
	w.Helper()
	for _, c := range p.clients {
		for _, m := range w.members {
			w.until("the process reaches Redis", func() bool {
				_, err := m.admin(c, w.name+m.suffix).Inspect(w.ctx)
				return err == nil
			})
		}
	}
	return p
}

// coldProcess returns one that has done no I/O.
func (w *world) coldProcess(tune testenv.ClientOption, opts ...keyhold.ClientOption) *process {
	first, proxy := testenv.ProxiedClient(w, w.nodes[0].Deployment, tune)
	rdbs := []redis.UniversalClient{first}
	for _, n := range w.nodes[1:] {
		rdbs = append(rdbs, testenv.Client(w, n.Deployment, tune, func(o *redis.UniversalOptions) { o.Dialer = proxy.Dial }))
	}
	p := w.processOn(rdbs, opts...)
	p.proxy = proxy
	return p
}

func (w *world) processOn(rdbs []redis.UniversalClient, opts ...keyhold.ClientOption) *process {
	p := &process{w: w, rdbs: rdbs}
	for _, rdb := range rdbs {
		p.clients = append(p.clients, rig.On(w, rdb, opts...))
	}
	p.mu, p.rival = p.named(w.name), p.rivalOf(w.name)
	return p
}

func (p *process) named(name string) keyhold.Locker   { return p.build(p.w.kind.New, name) }
func (p *process) rivalOf(name string) keyhold.Locker { return p.build(p.w.kind.Rival, name) }

func (p *process) build(onOne func(*keyhold.Client, string) keyhold.Locker, name string) keyhold.Locker {
	if len(p.clients) > 1 {
		return redlock.New(p.clients, name)
	}
	return onOne(p.clients[0], name)
}

func (p *process) close() {
	var closing sync.WaitGroup
	for _, c := range p.clients {
		closing.Go(func() {
			if err := c.Close(); err != nil {
				p.w.Error(err)
			}
		})
	}
	closing.Wait()
}

// disconnect makes every server look down to p, until its proxy heals.
func (p *process) disconnect() {
	p.proxy.Refuse()
	p.proxy.Cut()
}

// await starts a Lock call on l, one of the locks of p, and returns once Redis
// has made it wait.
func (p *process) await(ctx context.Context, l keyhold.Locker) <-chan rig.Outcome {
	w := p.w
	w.Helper()
	if !w.queues {
		tries := p.proxy.Count(rig.Verb(w.name, "try"))
		outcome := rig.Go(ctx, l)
		rig.Fired(w, tries, len(w.nodes)+1) // a second attempt follows a refusal
		return outcome
	}
	ahead := len(w.state().Waiters)
	outcome := rig.Go(ctx, l)
	w.queued(ahead + 1)
	return outcome
}

// acquiring is the verbs by which a Lock call first asks.
var acquiring = []string{"try", "join"}

// on applies action to every call of p about the lock that has one of the verbs.
func (p *process) on(action faultproxy.Action, verbs ...string) *faultproxy.Rule {
	return p.proxy.On(rig.Verb(p.w.name, verbs...), action)
}

// once is on for only the first such call about each copy of the lock, so that a
// redlock meets the fault on every server and a multi-lock on every member.
func (p *process) once(action faultproxy.Action, verbs ...string) *faultproxy.Rule {
	var seen sync.Map
	return p.proxy.On(rig.Verb(p.w.name, verbs...).And(func(c faultproxy.Command) (first bool) {
		for _, place := range p.w.copiesIn(c) {
			_, again := seen.LoadOrStore(place, true)
			first = first || !again
		}
		return first
	}), action)
}

func (p *process) count(verbs ...string) *faultproxy.Rule {
	return p.proxy.Count(rig.Verb(p.w.name, verbs...))
}

// executed fires once Redis has run such a call.
func (p *process) executed(verbs ...string) *faultproxy.Rule {
	return rig.Executed(p.proxy, rig.Verb(p.w.name, verbs...))
}

func (w *world) copiesIn(c faultproxy.Command) (places []string) {
	for _, m := range w.members {
		if slices.Contains(c.Args, w.name+m.suffix) {
			places = append(places, c.Server+m.suffix)
		}
	}
	return places
}

// covered waits until rule has fired for every copy of the lock.
func (w *world) covered(rule *faultproxy.Rule) {
	w.Helper()
	w.until("the proxy has seen a call for every copy of the lock", func() bool {
		places := map[string]bool{}
		for _, c := range rule.Commands() {
			for _, place := range w.copiesIn(c) {
				places[place] = true
			}
		}
		return len(places) == w.copies()
	})
}
