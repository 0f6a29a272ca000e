package swarm

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rlock"
)

// These tests show that the checks can fail. Each does to healthy clients what
// no schedule would, and keeps it out of the history.

// A stage is two processes, a and b, with one rlock between them.
type stage struct {
	*run
	t    *testing.T
	a, b *process
}

func onStage(t *testing.T, acks int, excuses []excuse, play func(stage)) (result Result) {
	sim.RunSeed(t, 1, nil, func(t *testing.T, w *sim.World) {
		p := &plan{redis: sim.Config{Replicas: 1, ReplicaRoundTrip: time.Millisecond}, locks: allLocks[:1]}
		for _, name := range []string{"a", "b"} {
			p.processes = append(p.processes, processPlan{name: name, ttl: 30 * time.Second, roundTrip: time.Millisecond, acks: acks, observed: true})
		}
		r := newRun(w, p)
		play(stage{r, t, r.processes[0], r.processes[1]})
		r.disturbances.Wait()
		r.windDown()
		result = r.judge(excuses)
	})
	return result
}

// start has p take the lock, and returns once it has had time to ask.
func (s stage) start(p *process, how step) {
	how.members = []member{{lock: s.plan.locks[0], mode: rlockMode, weight: 1}}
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
	others := slices.DeleteFunc(slices.Clone(allExcuses), func(e excuse) bool { return e.name == name })
	if r := onStage(t, 0, others, failOverToALaggingReplica); !violates(r, "double hold") {
		t.Errorf("without the excuse, the judge found only %v", r.Violations)
	}
	if r := onStage(t, 0, allExcuses, failOverToALaggingReplica); len(r.Violations) > 0 || r.Counts["excused: "+name] != 1 {
		t.Errorf("with the excuse, the judge found %v and counted %v", r.Violations, r.Counts)
	}
	if r := onStage(t, defaultAcks, nil, failOverToALaggingReplica); violates(r, "double hold") {
		t.Errorf("with acknowledgement on, the judge found %v", r.Violations)
	}
}

func TestEachCheckCanFail(t *testing.T) {
	for check, play := range map[string]func(stage){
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
		"events": func(s stage) {
			s.start(s.a, step{method: lockMethod})
			s.history.record(func() { slices.Reverse(s.history.calls[0].events) })
		},
		"goroutine left": func(s stage) {
			go func() {
				_ = rlock.New(s.a.main.Client, "other").Do(s.t.Context(), func(context.Context) error {
					<-s.t.Context().Done()
					return nil
				})
			}()
		},
	} {
		t.Run(check, func(t *testing.T) {
			if r := onStage(t, defaultAcks, allExcuses, play); !violates(r, check) {
				t.Errorf("the judge found only %v", r.Violations)
			}
		})
	}
}
