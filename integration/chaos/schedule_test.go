//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

// A schedule is a round's faults, as storms with a lull after each. In a storm,
// several lanes of faults run side by side. Each lane has its own dice, so what
// it does next depends on the seed alone.
type schedule struct {
	*stage
	dice            dice // of the deployment's lane
	blow, otherwise func() serverFault
	keys            func() lock
	quorumDice      dice
	lanes           []lane
}

// A lane is faults one after another, with a rest before each.
type lane struct {
	rest func() time.Duration
	next func() error // returns once the fault is over
}

func newSchedule(s *stage, d dice) *schedule {
	faults := repertoires[s.topology]
	return &schedule{
		stage: s, dice: d.split(), quorumDice: d.split(),
		blow: deal(d.split(), faults.blows), otherwise: deal(d.split(), faults.others),
		keys: deal(d.split(), slices.DeleteFunc(locksOf(slices.Concat(hotTiers, slowTiers)), func(l lock) bool { return l.kind() == redlockKind })),
		// With no more than these, two workers are always fit to meet in a lock.
		lanes: []lane{s.processLane(d.split()), s.linkLane(d.split())},
	}
}

func (s *stage) processLane(d dice) lane {
	faults := deal(d, processFaults)
	rest := func() time.Duration { return d.between(200*ms, 2*time.Second) }
	return lane{rest, func() error {
		fault, seat := faults(), pick(d, s.seats)
		seat.process.aim()
		return s.inflict(fault.name, seat.name, func() error { return fault.do(seat, d) })
	}}
}

// linkLane strikes all of a worker's links, or about half of them.
func (s *stage) linkLane(d dice) lane {
	proxied := slices.DeleteFunc(slices.Clone(s.seats), func(seat *seat) bool { return len(seat.links) == 0 })
	faults, servers := deal(d, linkFaults), s.servers()
	rest := func() time.Duration { return d.between(0, 400*ms) }
	return lane{rest, func() error {
		fault, seat, all := faults(), pick(d, proxied), d.oneIn(2)
		var addrs []string
		for i, server := range servers {
			// The first always, so that there is at least one.
			if i == 0 || all || d.oneIn(2) {
				addrs = append(addrs, server.Addr())
			}
		}
		return s.inflict(fault.name, fmt.Sprint(seat.name, " ", addrs), func() error {
			for _, addr := range addrs {
				defer fault.do(seat.links[addr], d)()
			}
			time.Sleep(d.between(50*ms, fault.longest))
			return nil
		})
	}}
}

// run goes on for about d, and leaves everything healed.
func (sc *schedule) run(d time.Duration) error {
	for end := time.Now().Add(d); ; {
		victim := pick(sc.quorumDice, sc.quorum)
		if err := sc.storm(victim); err != nil {
			return err
		}
		settled := time.Now().Add(pastEveryLease)
		if err := sc.wipe(victim); err != nil || settled.After(end) {
			return err
		}
		// Once the holders have had time to take that server back, the next one goes.
		time.Sleep(longestLease / 2)
		if err := sc.wipe(sc.quorum[(slices.Index(sc.quorum, victim)+1)%len(sc.quorum)]); err != nil {
			return err
		}
		time.Sleep(time.Until(settled))
	}
}

func (sc *schedule) wipe(server *testenv.Server) error {
	return sc.inflict("redlock server restarted empty", server.Addr(), func() error {
		return errors.Join(server.Kill(background), sc.rejoin(server))
	})
}

// storm lasts for a blow to the deployment and two lesser faults. It may leave
// victim, one of the redlock servers, dead.
func (sc *schedule) storm(victim *testenv.Server) error {
	lanes, ctx := errgroup.WithContext(background)
	ctx, over := context.WithCancel(ctx)
	defer over()
	for _, l := range sc.lanes {
		lanes.Go(func() error {
			for sleep(ctx, l.rest()) {
				if err := l.next(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	lanes.Go(func() error {
		d := sc.quorumDice
		time.Sleep(d.between(0, 2*time.Second))
		if d.oneIn(2) {
			return sc.inflict("redlock server killed", victim.Addr(), func() error { return victim.Kill(background) })
		}
		return sc.inflict("redlock server paused", victim.Addr(), func() error { return pause(victim, d.between(200*ms, pastEveryLease)) })
	})
	lanes.Go(func() error {
		defer over()
		for _, fault := range []serverFault{sc.blow(), sc.otherwise(), sc.otherwise()} {
			time.Sleep(sc.dice.between(300*ms, time.Second))
			key := string(sc.keys())
			if err := sc.inflict(fault.name, key, func() error { return fault.do(sc.stage, sc.dice, key) }); err != nil {
				return err
			}
		}
		return nil
	})
	return lanes.Wait()
}
