package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold"
)

// These strains put much traffic on one client, and watch what else it does meanwhile.

var (
	heapPerCaller = &metric{name: "live heap per caller", format: kibibytes}
	backToNormal  = &metric{name: "back to normal", format: seconds}
	parkTime      = &metric{name: "until all wait", format: seconds}
	servedTime    = &metric{name: "from the first Unlock until all are in", format: seconds}
	freeName      = newComparison("a free name's cycle")

	noneLost  = goal{what: fmt.Sprintf("lost, of %d unrelated holds", bystanders), metric: lostHolds, target: 0}
	recovered = goal{metric: backToNormal, target: 2}
)

// bystanders is the number of holds that a client keeps through a strain.
const bystanders = 10

// besideHolds records how many unrelated holds c loses during f, even if f fails.
func (t *trial) besideHolds(ctx context.Context, c *keyhold.Client, f func() error) error {
	holds, err := takeAll(ctx, c, partNames("lock:unrelated", bystanders))
	if err != nil {
		return err
	}
	err = f()
	return cmp.Or(err, t.record(lostHolds)(unlockAll(holds)))
}

func burstStrain(round, trip time.Duration) strain {
	length, timeout, ttl := 10*round, round/10, 6*round
	return strain{
		name: "burst", size: 300, lasts: length,
		title: fmt.Sprintf("%%s goroutines make calls that time out after %v, for %v; %v link, TTL %v", timeout, length, trip, ttl),
		goals: append([]goal{noneLost, recovered}, reported(peakHeap, heapPerCaller)...),
		measure: func(ctx context.Context, t *trial) error {
			client, err := t.client(ctx, trip, keyhold.WithTTL(ttl))
			if err != nil {
				return err
			}
			free := freeCycle(client)
			normal, err := free.normal(ctx)
			if err != nil {
				return err
			}
			return t.besideHolds(ctx, client, func() error {
				t.heap = liveHeap()
				burst, end := context.WithTimeout(ctx, length)
				defer end()
				t.spawn(burst, t.n, func(ctx context.Context, _ int) {
					for ctx.Err() == nil {
						call, cancel := context.WithTimeout(ctx, timeout)
						_ = free(call) // it cannot be answered in time
						<-call.Done()  // a call that is refused at once does not raise the load
						cancel()
					}
				})
				if err := pause(ctx, length*9/10); err != nil {
					return err
				}
				t.weigh(heapPerCaller)
				<-burst.Done()
				return t.record(backToNormal)(free.recovery(ctx, normal, round/2))
			})
		},
	}
}

// waitOnNames has another client take the trial's number of names, parks a waiter
// on each, and calls f with their client. Then it lets them all in.
func (t *trial) waitOnNames(ctx context.Context, trip, ttl time.Duration, f func(*keyhold.Client) error) error {
	var w waiters
	holder, holderErr := t.client(ctx, 0)
	client, err := t.client(ctx, trip, keyhold.WithTTL(ttl))
	if err := errors.Join(holderErr, err); err != nil {
		return err
	}
	names := partNames("lock:item", t.n)
	taken, err := takeAll(ctx, holder, names, keyhold.Lease(time.Hour))
	if err != nil {
		return err
	}
	t.heap = liveHeap()
	return t.besideHolds(ctx, client, func() error {
		if err := t.time(parkTime, func() error { return w.park(ctx, t, client, rlocks, "queue", names...) }); err != nil {
			return err
		}
		t.weigh(heapPerCaller)
		if err := errors.Join(f(client), w.stillWaiting()); err != nil {
			return err
		}
		return t.time(servedTime, func() error {
			if err := inParallel(t.n, func(i int) error { return taken[i].Unlock() }); err != nil {
				return err
			}
			_, err := w.admitted(ctx)
			return err
		})
	})
}

func namesStrain(name string, size int, round, trip time.Duration) strain {
	ttl, link := 6*round, ""
	if trip > 0 {
		link = fmt.Sprint(trip, " link, ")
	}
	return strain{
		name: name, size: size, lasts: ttl,
		title: fmt.Sprintf("A waiter on each of %%s names, for %v; %sTTL %v", ttl, link, ttl),
		goals: slices.Concat([]goal{noneLost}, freeName.goals(1), reported(parkTime, servedTime, peakHeap, heapPerCaller)),
		measure: func(ctx context.Context, t *trial) error {
			calm, err := t.client(ctx, trip)
			if err != nil {
				return err
			}
			return t.waitOnNames(ctx, trip, ttl, func(client *keyhold.Client) error {
				return t.compare(ctx, freeName, ttl, freeCycle(calm), freeCycle(client))
			})
		},
	}
}

func pauseStrain(round time.Duration) strain {
	length, ttl := 4*round, 12*round
	return strain{
		name: "pause", size: 3_000, lasts: length,
		title: fmt.Sprintf("A waiter on each of %%s names, and Redis pauses for %v; TTL %v", length, ttl),
		goals: append([]goal{noneLost, recovered}, reported(servedTime, peakHeap, heapPerCaller)...),
		measure: func(ctx context.Context, t *trial) error {
			calm, err := t.client(ctx, 0)
			if err != nil {
				return err
			}
			normal, err := freeCycle(calm).normal(ctx)
			if err != nil {
				return err
			}
			return t.waitOnNames(ctx, 0, ttl, func(client *keyhold.Client) error {
				server := t.primaries[0]
				if err := errors.Join(server.Pause(ctx), pause(ctx, length), server.Resume(context.WithoutCancel(ctx))); err != nil {
					return err
				}
				return t.record(backToNormal)(freeCycle(client).recovery(ctx, normal, round/2))
			})
		},
	}
}

func holdsStrain(round, trip time.Duration) strain {
	ttl, keep := 15*round, 17*round
	return strain{
		name: "holds-far", size: 3_000, lasts: keep,
		title: fmt.Sprintf("%%s holds kept for %v; %v link, TTL %v", keep, trip, ttl),
		goals: append([]goal{{metric: lostHolds, target: 0}}, reported(renewalTrips, peakHeap, heapPerHold)...),
		measure: func(ctx context.Context, t *trial) error {
			got, err := measureHolds(ctx, t.stage, t.n, ttl, keep, trip)
			if err == nil {
				maps.Copy(t.values, got.values)
			}
			return err
		},
	}
}
