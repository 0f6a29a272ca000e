package latch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
)

const (
	// pollEvery bounds how late a lost message makes a waiter.
	pollEvery = time.Second
	// pollDeaf is the same while the channel is not being heard.
	pollDeaf = 50 * time.Millisecond
)

var (
	mu      sync.Mutex           // guards watches, and the waiters and trouble of each
	watches = map[Latch]*watch{} // those that have waiters
)

// A watch reads one latch for all of one client's waiters. A message only makes
// it read, so that nothing but the stored count ever lets a waiter through.
type watch struct {
	latch   Latch
	stop    context.CancelFunc
	poked   chan struct{}
	waiters map[*waiter]struct{}
	trouble error // of the last read
}

// A waiter's fields, done aside, belong to its watch's goroutine.
type waiter struct {
	done   chan error
	round  round     // zero until its first read
	outage time.Time // when the first of its unanswered reads began; zero if the last was answered
}

func (l *Latch) wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	me := &waiter{done: make(chan error, 1)}
	w := l.join(me)
	var err error
	select {
	case err = <-me.done:
		return err
	case <-l.client.Closing():
		err = engine.ErrClosed
	case <-ctx.Done():
		err = ctx.Err()
	}
	mu.Lock()
	defer mu.Unlock()
	if w.remove(me); w.trouble != nil && !errors.Is(err, engine.ErrClosed) {
		err = errors.Join(err, w.trouble)
	}
	return err
}

func (l *Latch) join(me *waiter) *watch {
	mu.Lock()
	defer mu.Unlock()
	w := watches[*l]
	if w == nil {
		ctx, stop := context.WithCancel(context.Background())
		w = &watch{latch: *l, stop: stop, poked: make(chan struct{}, 1), waiters: map[*waiter]struct{}{}}
		watches[*l] = w
		go w.run(ctx)
	}
	w.waiters[me] = struct{}{}
	w.poke()
	return w
}

// remove ends the watch with its last waiter. The caller holds mu.
func (w *watch) remove(me *waiter) {
	if delete(w.waiters, me); len(w.waiters) == 0 && watches[w.latch] == w {
		delete(watches, w.latch)
		w.stop()
	}
}

func (w *watch) poke() {
	select {
	case w.poked <- struct{}{}:
	default:
	}
}

func (w *watch) run(ctx context.Context) {
	client := w.latch.client
	var subscription *pubsub.Subscription
	defer func() { subscription.Close() }()
	poll := time.NewTimer(pollEvery)
	defer poll.Stop()
	for failures := 0; ; {
		select {
		case <-w.poked:
		case <-poll.C:
		case <-ctx.Done():
			return
		}
		s, err := w.read(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			failures++
			poll.Reset(client.Transport.Backoff(transport.Attempts + failures))
			continue
		case subscription == nil:
			// Only now, so that a finished latch costs no connection.
			subscription = client.Hub.Subscribe(w.latch.channel(), pubsub.Listener{Message: func(string) { w.poke() }, Changed: w.poke})
			w.poke()
		}
		pause := pollDeaf
		if failures = 0; subscription.Live() {
			pause = pollEvery
		}
		poll.Reset(min(pause, s.left+time.Millisecond))
	}
}

// read settles those who were waiting before it began. To a later waiter, its
// answer could be the zero of a round that had been replaced before it came.
func (w *watch) read(ctx context.Context) (state, error) {
	mu.Lock()
	waiters := slices.Collect(maps.Keys(w.waiters))
	mu.Unlock()

	began := time.Now()
	s, outage, err := w.latch.send(ctx, order{verb: "read"})

	mu.Lock()
	defer mu.Unlock()
	if w.trouble = nil; outage {
		w.trouble = err
	}
	for _, me := range waiters {
		over, outcome := true, err
		if err == nil {
			me.outage = time.Time{}
			over, outcome = me.see(s)
		} else if outage {
			me.outage = cmp.Or(me.outage, began)
			over = time.Since(me.outage) >= w.latch.client.TTL
		}
		if over {
			me.done <- outcome
			w.remove(me)
		}
	}
	return s, err
}

// see reports whether the wait is over, and how it ended.
func (me *waiter) see(s state) (bool, error) {
	if me.round == (round{}) {
		if !s.exists() {
			return true, ErrNotSet
		}
		me.round = s.round
	}
	left, err := s.leftOf(me.round)
	return left == 0, err
}
