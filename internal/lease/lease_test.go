package lease

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/watchdog"
)

const ttl = 30 * time.Second

// A scene is a held lease, whose store answers as it is told to.
type scene struct {
	Lease
	began time.Time

	mu      sync.Mutex
	answer  error
	delay   time.Duration
	renewed []time.Time // until when each renewal asked
	told    []string    // who has heard of the end, in order
	endedAt time.Duration
}

type store struct{ *scene }

func (s store) Renew(length time.Duration, done func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewed = append(s.renewed, time.Now().Add(length))
	answer := s.answer
	time.AfterFunc(s.delay, func() { done(answer) })
}

func (s store) Ended(error) { s.tell("store") }

type holder struct{ *scene }

func (holder) Renewed(error) {}
func (h holder) Ended(error) { h.tell("holder") }

func (s *scene) tell(who string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.told, s.endedAt = append(s.told, who), time.Since(s.began)
}

func start(t *testing.T, settings Settings, answer error, delay time.Duration) *scene {
	s := &scene{began: time.Now(), answer: answer, delay: delay}
	s.Init(new(watchdog.Watchdog), store{s}, settings)
	if err := s.Start(holder{s}, s.began, settings.Length); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Release)
	return s
}

func TestHowALeaseEnds(t *testing.T) {
	const valid = ttl - ttl/100 - 2*time.Millisecond
	for name, c := range map[string]struct {
		settings    Settings
		answer      error
		delay       time.Duration
		abandon     bool
		want        error
		least, most time.Duration
	}{
		"gone from Redis":     {Settings{Length: ttl}, errs.ErrGone, 0, false, errs.ErrGone, 9 * time.Second, 10 * time.Second},
		"renewals fail":       {Settings{Length: ttl}, errs.ErrUnavailable, 0, false, errs.ErrExpired, valid, valid},
		"confirmed too late":  {Settings{Length: ttl}, nil, 21 * time.Second, false, errs.ErrExpired, valid, valid},
		"abandoned":           {Settings{Length: ttl}, nil, 0, true, errs.ErrExpired, valid, valid},
		"a fixed lease":       {Settings{Length: ttl, Limit: ttl}, nil, 0, false, errs.ErrExpired, valid, valid},
		"a reasserted one":    {Settings{Length: ttl, Limit: ttl, Reassert: true}, nil, 0, false, errs.ErrExpired, valid, ttl},
		"a limit":             {Settings{Length: ttl, Limit: 100 * time.Second}, nil, 0, false, errs.ErrExpired, 99 * time.Second, 100 * time.Second},
		"trusted for a while": {Settings{Length: time.Hour, Trust: ttl}, errs.ErrUnavailable, 0, false, errs.ErrExpired, valid, valid},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := start(t, c.settings, c.answer, c.delay)
				if c.abandon {
					s.Abandon()
				}
				time.Sleep(time.Hour)
				s.mu.Lock()
				defer s.mu.Unlock()
				if len(s.told) != 2 || s.told[0] != "holder" || s.endedAt < c.least || s.endedAt > c.most {
					t.Fatalf("%v heard after %v", s.told, s.endedAt)
				}
				if err := s.Err(); !errors.Is(err, c.want) {
					t.Errorf("it ended with %v", err)
				}
				for _, until := range s.renewed {
					if limit := c.settings.Limit; limit > 0 && until.Sub(s.began) > limit {
						t.Errorf("a renewal asked for %v past the limit", until.Sub(s.began)-limit)
					}
				}
			})
		})
	}
}

func TestALeaseIsRenewedUntilItIsReleasedAndThenNobodyIsTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, Settings{Length: ttl}, nil, time.Millisecond)
		time.Sleep(time.Hour)
		if err := s.Err(); err != nil {
			t.Fatal(err)
		}
		s.Release()
		s.End(errs.ErrGone)
		time.Sleep(time.Hour)
		s.mu.Lock()
		defer s.mu.Unlock()
		if n := len(s.renewed); n < 359 || n > 400 || len(s.told) > 0 || !errors.Is(s.Err(), errs.ErrReleased) {
			t.Errorf("after %d renewals, %v were told, and the lease says %v", n, s.told, s.Err())
		}
	})
}

func TestOnlyASoundLeaseIsPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := func() *scene { return start(t, Settings{Length: ttl}, nil, 0) }
		lost, abandoned := plain(), plain()
		lost.End(errs.ErrGone)
		abandoned.Abandon()
		for name, s := range map[string]*scene{"lost": lost, "abandoned": abandoned, "exact": start(t, Settings{Length: ttl, Confirm: true}, nil, 0)} {
			if s.PassTo(holder{new(scene)}) {
				t.Errorf("the %s lease was passed on", name)
			}
		}
		sound, next := plain(), new(scene)
		passed := sound.PassTo(holder{next})
		if sound.End(errs.ErrGone); !passed || len(next.told) != 1 {
			t.Error("the next holder did not hear of the loss")
		}
	})
}

func TestALeaseThatWasEndedFirstDoesNotStart(t *testing.T) {
	s := new(scene)
	s.Init(new(watchdog.Watchdog), store{s}, Settings{Length: ttl})
	s.End(errs.ErrClosed)
	if err := s.Start(holder{s}, time.Now(), ttl); !errors.Is(err, errs.ErrClosed) || len(s.told) > 0 {
		t.Errorf("Start returned %v, and %v were told", err, s.told)
	}
}
