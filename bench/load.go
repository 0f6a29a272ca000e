package main

import (
	"context"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// A cycle makes a lock value, locks it, calls work and unlocks.
type cycle func(ctx context.Context, name string, work func()) error

// A contender is a library, configured one way.
type contender struct {
	lib, label string
	// connect makes one client, as one instance of a service would have.
	connect func(route, *closers) (cycle, error)
}

// A link is what lies between the clients and the first server.
type link int

const (
	direct     link = iota
	far             // a proxy that adds farDelay each way, before every server
	proxied         // a proxy that adds nothing
	blackHoled      // the same, silent once the clients have connected
)

// contexts is the context that a cycle is given.
type contexts int

const (
	perWorker contexts = iota // cancellable, one for each goroutine
	plain                     // context.Background; for names that nobody waits for
	perCycle                  // with a deadline, made anew from a shared parent, like a request's
)

// A load is goroutines that each make cycles, one after another.
type load struct {
	clients    int // 0 is 1
	goroutines int // over all the clients
	names      naming
	link       link
	work       time.Duration
	contexts   contexts
	shared     bool // holders are meant to overlap
	// prepare runs before the goroutines start, and what it returns, unless nil,
	// once they have. The warm-up comes after both.
	prepare func(context.Context, *stage, *closers) (func() error, error)
}

// by returns a run of the load for each contender.
func (l load) by(contenders ...contender) []run {
	runs := make([]run, len(contenders))
	for i, c := range contenders {
		runs[i] = run{c.lib, c.label, func(ctx context.Context, st *stage) (sample, error) {
			return l.measure(ctx, st, c)
		}}
	}
	return runs
}

func (l load) measure(ctx context.Context, st *stage, c contender) (sample, error) {
	var undo closers
	defer undo.close()
	cycles, err := l.connect(ctx, st, c, &undo)
	if err != nil {
		return sample{}, err
	}
	var started func() error
	if l.prepare != nil {
		if started, err = l.prepare(ctx, st, &undo); err != nil {
			return sample{}, err
		}
	}
	crowd := startCrowd(l, cycles)
	undo.add(crowd.stop)
	if started != nil {
		if err := started(); err != nil {
			return sample{}, err
		}
	}
	if err := pause(ctx, st.round/4); err != nil {
		return sample{}, err
	}
	used, err := st.meter(ctx, func() error {
		return crowd.count(func() error { return pause(ctx, st.round) })
	})
	if err != nil {
		return sample{}, err
	}
	got, err := crowd.finish()
	got.usage = used
	return got, err
}

// connect makes the clients, and has each make one cycle, so that a library that
// does not work is an error and not a low figure.
func (l load) connect(ctx context.Context, st *stage, c contender, undo *closers) ([]cycle, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r := st.route()
	var proxies []*faultproxy.Proxy
	for i := range r {
		if l.link == direct || l.link != far && i > 0 {
			break
		}
		proxy, err := r[i:].divert(0)
		if err != nil {
			return nil, err
		}
		undo.add(func() { proxy.Close() })
		proxies = append(proxies, proxy)
	}
	cycles := make([]cycle, max(l.clients, 1))
	for i := range cycles {
		var err error
		if cycles[i], err = c.connect(r, undo); err != nil {
			return nil, err
		}
		if err := cycles[i](ctx, fmt.Sprint("first:", i), func() {}); err != nil {
			return nil, fmt.Errorf("the first cycle: %w", err)
		}
	}
	switch l.link {
	case far:
		for _, proxy := range proxies {
			proxy.SetDelay(farDelay)
		}
	case blackHoled:
		proxies[0].BlackHole()
		undo.add(proxies[0].Heal) // or closing the clients would wait for the silent server
	}
	return cycles, nil
}
