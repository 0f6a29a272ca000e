package swarm

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// A process is one instance of a user's service, with its clients.
type process struct {
	processPlan
	main    *client
	spare   *client   // a second client of the same Redis; nil unless multi-locks are in use
	redlock []*client // one for each of the redlock's servers
	// stopped says that it has crashed, or has begun to close a client.
	stopped atomic.Bool
}

// A client is a keyhold client together with its way to Redis.
type client struct {
	*keyhold.Client
	link    *sim.Link
	service *sim.Service
	process *process
	closed  atomic.Bool
}

func (r *run) startProcess(plan processPlan) *process {
	r.world.Logf(plan.name, "%v", plan)
	p := &process{processPlan: plan}
	p.main = r.startClient(p, r.redis, plan.name)
	if r.plan.mix.multi > 0 {
		p.spare = r.startClient(p, r.redis, plan.name+"'")
	}
	for i, node := range r.nodes {
		p.redlock = append(p.redlock, r.startClient(p, node, fmt.Sprint(plan.name, i+1)))
	}
	return p
}

func (r *run) startClient(p *process, service *sim.Service, name string) *client {
	opts := []keyhold.ClientOption{keyhold.WithTTL(p.ttl), keyhold.WithPrefix(r.plan.prefix)}
	if p.acks != defaultAcks && service == r.redis {
		opts = append(opts, keyhold.WithReplicaAcks(p.acks))
	}
	if p.acceptsEviction {
		opts = append(opts, keyhold.WithEviction())
	}
	if p.observed {
		opts = append(opts, keyhold.WithObserver(r.history.observe))
	}
	c := &client{service: service, process: p}
	c.Client, c.link = service.NewClientWith(name, func(o *redis.Options) {
		if r.plan.mayHave(handshakeRefused) {
			o.ClientName = "orders"
		}
		if r.plan.mayHave(poolFull.name) {
			o.PoolSize = smallPool
		}
	}, opts...)
	c.link.SetRoundTrip(p.roundTrip)
	if p.denied != "" {
		c.link.Deny(p.denied)
	}
	if p.helloDenied {
		c.link.DenyChannel(sim.HelloChannel)
	}
	r.clients = append(r.clients, c)
	return c
}

// clientsOf returns the clients through which the process takes m.
func (p *process) clientsOf(m member) []*client {
	switch {
	case m.mode == redlockMode:
		return p.redlock
	case m.spare:
		return []*client{p.spare}
	}
	return []*client{p.main}
}

func (p *process) clients() []*client {
	return slices.DeleteFunc(append([]*client{p.main, p.spare}, p.redlock...), func(c *client) bool { return c == nil })
}

// A wrapper is a user's type that changes nothing. A multi-lock must take it
// through its methods, one call at a time.
type wrapper struct{ keyhold.Locker }

func (p *process) locker(s *step) keyhold.Locker {
	if !s.multi {
		return p.memberLocker(s.members[0])
	}
	members := make([]keyhold.Locker, len(s.members))
	for i, m := range s.members {
		if members[i] = p.memberLocker(m); m.wrapped {
			members[i] = wrapper{members[i]}
		}
	}
	return multilock.New(members...)
}

func (p *process) memberLocker(m member) keyhold.Locker {
	var clients []*keyhold.Client
	for _, c := range p.clientsOf(m) {
		clients = append(clients, c.Client)
	}
	switch c, name := clients[0], m.lock.name; m.mode {
	case rlockMode:
		return rlock.New(c, name)
	case fairlockMode:
		return fairlock.New(c, name)
	case readMode:
		return rwlock.New(c, name).Read()
	case writeMode:
		return rwlock.New(c, name).Write()
	case permitMode:
		return semaphore.New(c, name, permits).Weight(m.weight)
	default:
		return redlock.New(clients, name)
	}
}

// admin is not for a redlock, which has none.
func (p *process) admin(l *lock) keyhold.Admin {
	switch l.kind {
	case rwKind:
		return rwlock.New(p.main.Client, l.name)
	case semaphoreKind:
		return semaphore.New(p.main.Client, l.name, permits)
	default:
		return rlock.New(p.main.Client, l.name)
	}
}
