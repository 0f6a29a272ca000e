package swarm

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/rlock"
)

// These tests show that the checks can fail. Each does to healthy clients what
// no schedule would and keeps it out of the history, or forges the history.

// A stage is two processes, a and b, and a lock of each kind.
type stage struct {
	*run
	t    *testing.T
	a, b *process
}

func onStage(t *testing.T, acks int, play func(stage), withheld ...string) (result Result) {
	sim.RunSeed(t, 1, nil, func(t *testing.T, w *sim.World) {
		p := &plan{redis: sim.Config{Replicas: 1, ReplicaRoundTrip: time.Millisecond}, locks: allLocks}
		for _, name := range []string{"a", "b"} {
			p.processes = append(p.processes, processPlan{name: name, ttl: 30 * time.Second, roundTrip: time.Millisecond, acks: acks, observed: true})
		}
		r := newRun(w, p)
		play(stage{r, t, r.processes[0], r.processes[1]})
		r.disturbances.Wait()
		r.windDown()
		result = r.judge(withheld)
	})
	return result
}

// only returns the members of a step that takes one lock.
func only(name string, m mode, weight int) []member {
	i := slices.IndexFunc(allLocks, func(l *lock) bool { return l.name == name })
	return []member{{lock: allLocks[i], mode: m, weight: weight}}
}

// start has p take the step's lock, or else the rlock "r1". It returns once p has
// had time to ask.
func (s stage) start(p *process, how step) {
	if how.members == nil {
		how.members = only("r1", rlockMode, 1)
	}
	s.disturbances.Go(func() { s.perform(s.t.Context(), &call{step: &how, name: p.name, process: p}) })
	time.Sleep(100 * time.Millisecond)
}

// plant gives the lock to an owner that no call accounts for.
func (s stage) plant(clientID string) {
	s.redis.Primary().Do("hset", "r1", clientID+":1.1@planted", "1")
	s.redis.Primary().Do("pexpire", "r1", "10000")
}

const stranger = "00000000-0000-0000-0000-000000000000"

func failOverToALaggingReplica(s stage) {
	replica := s.redis.Replicas()[0]
	replica.Lag()
	s.start(s.a, step{method: lockMethod, work: time.Second})
	s.redis.Failover(replica)
	s.start(s.b, step{method: lockMethod, work: time.Second})
}

func violates(r Result, check string) bool {
	return slices.ContainsFunc(r.Violations, func(v Violation) bool { return v.Check == check })
}

func TestUnacknowledgedGrantIsADoubleHoldButForItsExcuse(t *testing.T) {
	const name = "acknowledgement turned off"
	if r := onStage(t, 0, failOverToALaggingReplica, name); !violates(r, "double hold") {
		t.Errorf("without the excuse, the judge found only %v", r.Violations)
	}
	if r := onStage(t, 0, failOverToALaggingReplica); len(r.Violations) > 0 || r.Counts["excused: "+name+"; "+outOfTouch] != 1 {
		t.Errorf("with the excuse, the judge found %v and counted %v", r.Violations, r.Counts)
	}
	if r := onStage(t, defaultAcks, failOverToALaggingReplica, nobodyVouches); violates(r, "double hold") {
		t.Errorf("with acknowledgement on, the judge found %v", r.Violations)
	}
}

// forged plays one healthy call, and then changes the record of it.
func forged(change func(*call)) func(stage) {
	return func(s stage) {
		s.start(s.a, step{method: lockMethod, work: time.Millisecond})
		s.history.record(func() { change(s.history.calls[0]) })
	}
}

func failedWith(err error) func(stage) {
	return forged(func(c *call) { c.handle, c.err = nil, err })
}

// withLatch plays one healthy round, and then changes the record of its last Wait.
func withLatch(change func(*call)) func(stage) {
	return func(s stage) {
		s.plan.latchCount, s.plan.pace = 2, time.Second
		s.useLatch(s.t.Context())
		for _, c := range slices.Backward(s.history.latch) {
			if c.method == waitMethod {
				change(c)
				return
			}
		}
	}
}

func TestHealthyStagePassesEveryCheck(t *testing.T) {
	for _, play := range []func(stage){forged(func(*call) {}), withLatch(func(*call) {})} {
		if r := onStage(t, defaultAcks, play); len(r.Violations) > 0 {
			t.Errorf("the judge found %v", r.Violations)
		}
	}
}

func TestEachCheckCanFail(t *testing.T) {
	for name, play := range map[string]func(stage){
		"false context error": failedWith(context.Canceled),
		"false ErrInvalid":    failedWith(keyhold.ErrInvalid),
		"unexpected error":    failedWith(keyhold.ErrWrongKind),
		"gave up early":       failedWith(keyhold.ErrBusy),
		"false ErrReleased":   forged(func(c *call) { c.ended = c.returned }),
		"Unlock hides a loss": forged(func(c *call) { c.lease, c.endedBy = time.Millisecond, keyhold.ErrLost }),
		"limit outlived":      forged(func(c *call) { c.lease = time.Microsecond }),
		"slow Unlock":         forged(func(c *call) { c.finished += unlockTime }),
		"slow cancel":         forged(func(c *call) { c.contextEnded = c.began - time.Second }),
		"upgrade": forged(func(c *call) {
			c.members, c.outer = only("rw", writeMode, 1), &call{step: &step{members: only("rw", readMode, 1)}, process: c.process}
		}),
		"latch opened early":       withLatch(func(c *call) { c.returned = 0 }),
		"false latch error":        withLatch(func(c *call) { c.err = latch.ErrExpired }),
		"waiter not served, latch": withLatch(func(c *call) { c.returned += time.Minute }),
		"slow Close": func(s stage) {
			s.history.closes = append(s.history.closes, closing{s.a.main, sim.Span{To: 2 * unlockTime}})
		},
		"waiter stuck": func(s stage) {
			s.plant(stranger)
			s.start(s.a, step{method: lockMethod})
			s.noteStuck()
		},
		"hold not in Redis": func(s stage) {
			s.start(s.a, step{method: lockMethod, work: time.Second})
			s.redis.Primary().Do("del", "r1")
			s.lookEverywhere()
		},
		"double hold, permits": func(s stage) {
			s.start(s.a, step{method: lockMethod, members: only("sem", permitMode, 2), work: time.Second})
			s.redis.Primary().Do("del", "sem")
			s.start(s.b, step{method: lockMethod, members: only("sem", permitMode, 2)})
		},
		"MinHold cut short": func(s stage) {
			s.start(s.a, step{method: lockMethod, minHold: time.Second})
			s.redis.Primary().Do("del", "r1")
			s.start(s.b, step{method: lockMethod})
		},
		"overtaken": func(s stage) {
			fair := step{method: lockMethod, members: only("fair", fairlockMode, 1), work: 2 * time.Second}
			s.start(s.a, step{method: lockMethod, members: fair.members, work: 500 * time.Millisecond})
			s.start(s.b, fair)
			s.redis.Primary().Do("del", keys.Space("").Name("fair").Helper("queue"))
			s.start(s.a, fair)
		},
		"no place": func(s stage) {
			fair := only("fair", fairlockMode, 1)
			s.start(s.a, step{method: lockMethod, members: fair, work: 2 * recovery})
			s.start(s.b, step{method: lockMethod, members: fair})
			s.start(s.b, step{method: lockMethod, members: fair})
			// Only the first waiter of a client polls, so the second does not notice.
			queue := keys.Space("").Name("fair").Helper("queue")
			entries := s.redis.Primary().Do("zrangebyscore", queue, "(0", "+inf").Items
			s.redis.Primary().Do("zrem", queue, entries[1].Text)
		},
		"left early": func(s stage) {
			fair := only("fair", fairlockMode, 1)
			s.start(s.a, step{method: lockMethod, members: fair, work: 2 * time.Second})
			s.start(s.b, step{method: lockMethod, members: fair, wait: time.Second})
			s.disturbances.Wait()
			s.history.calls[1].wait += 2 * asideSlack
		},
		"gave up late, total outage": func(s stage) {
			s.start(s.a, step{method: lockMethod, work: time.Minute})
			s.start(s.b, step{method: lockMethod})
			s.history.faults = append(s.history.faults, &fault{Span: sim.Span{To: time.Minute}, clients: s.b.clients(), faultKind: faultKind{total: true}})
		},
		"gave up late, lagging replica": func(s stage) {
			s.redis.Replicas()[0].Lag()
			s.start(s.a, step{method: lockMethod})
			s.disturbances.Wait()
			s.a.ttl /= 2
			s.history.faults = append(s.history.faults, &fault{Span: sim.Span{To: time.Minute}, clients: s.a.clients(), faultKind: laggingReplica})
			s.redis.Replicas()[0].CatchUp()
		},
		"false ErrUnavailable, beside a context's error": forged(func(c *call) {
			c.handle, c.err, c.contextEnded = nil, errors.Join(context.Canceled, keyhold.ErrUnavailable), c.began
		}),
		"ghost":    func(s stage) { s.plant(s.a.main.ID()) },
		"key left": func(s stage) { s.redis.Primary().Do("set", "litter", "1") },
		"false ErrBusy": func(s stage) {
			s.plant(stranger)
			s.start(s.a, step{method: tryMethod})
		},
		"waiter not served": func(s stage) {
			s.plant(stranger)
			s.start(s.a, step{method: lockMethod})
		},
		"false ErrUnavailable": func(s stage) {
			s.a.main.link.Deny("evalsha")
			s.start(s.a, step{method: lockMethod})
		},
		"false ErrLost": func(s stage) {
			s.start(s.a, step{method: lockMethod, work: time.Minute})
			s.redis.Primary().Do("del", "r1")
		},
		"false ErrClosed": func(s stage) {
			s.start(s.a, step{method: lockMethod, work: time.Second})
			s.a.main.Close()
		},
		"slow Wait": func(s stage) {
			s.a.main.link.SetRoundTrip(500 * time.Millisecond)
			s.start(s.a, step{method: tryMethod})
		},
		"fence": func(s stage) {
			counter := keys.Space("").InSlot(keys.Slot("r1"), "fence")
			s.redis.Primary().Do("set", counter, "2000000000000000")
			s.start(s.a, step{method: lockMethod})
			s.redis.Primary().Do("del", counter)
			s.start(s.b, step{method: lockMethod})
		},
		"events": forged(func(c *call) { slices.Reverse(c.events) }),
		"goroutine left": func(s stage) {
			go func() {
				_ = rlock.New(s.a.main.Client, "other").Do(s.t.Context(), func(context.Context) error {
					<-s.t.Context().Done()
					return nil
				})
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			check, _, _ := strings.Cut(name, ",")
			if r := onStage(t, defaultAcks, play); !violates(r, check) {
				t.Errorf("the judge found only %v", r.Violations)
			}
		})
	}
}
