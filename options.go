package keyhold

import (
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
)

const (
	minLease = 10 * time.Millisecond
	// forever stands in for any longer duration, so that no deadline overflows.
	forever = 100 * 365 * 24 * time.Hour
)

// An Option configures one call of a [Locker]. Of two of a kind, the last counts.
type Option struct {
	kind optionKind
	d    time.Duration
}

type optionKind uint8

const (
	optionWait optionKind = iota + 1
	optionLease
	optionMaxHold
	optionMinHold
)

// Wait bounds the wait for the lock, and not the work under it. When it is over
// the call fails with [ErrBusy], or with [ErrUnavailable] during an outage. It
// never cuts the first attempt short, so Wait(0) is one attempt.
func Wait(d time.Duration) Option { return Option{optionWait, d} }

// Lease takes the lock for a fixed time of at least 10 milliseconds, with no
// renewal. A hold that outlasts it is lost.
func Lease(d time.Duration) Option { return Option{optionLease, d} }

// MaxHold renews the lock for at most d, after which the hold is lost. Unlike
// with [Lease], a crash still frees it within the client's TTL. The two cannot
// be combined.
func MaxHold(d time.Duration) Option { return Option{optionMaxHold, d} }

// MinHold keeps the lock taken after Unlock until d has passed since the grant.
// It keeps an instance whose timer is late from running a short job again.
func MinHold(d time.Duration) Option { return Option{optionMinHold, d} }

// request is the options of one call.
type request struct {
	try                     bool
	deadline                time.Time // of the wait; zero if there is none
	lease, maxHold, minHold time.Duration
	// gathering is set for a member of a group, whose limits start only once
	// all members are taken.
	gathering bool
}

func newRequest(try bool, opts []Option) (r request, err error) {
	r.try = try
	for _, opt := range opts {
		d := min(opt.d, forever)
		switch opt.kind {
		case optionWait:
			r.try, r.deadline, err = d == 0, time.Now().Add(d), checkNotNegative("Wait", d)
		case optionLease:
			r.lease, err = d, checkLease("Lease", d)
		case optionMaxHold:
			r.maxHold, err = d, checkLease("MaxHold", d)
		case optionMinHold:
			r.minHold, err = d, checkNotNegative("MinHold", d)
		}
		if err != nil {
			return r, err
		}
	}
	if r.lease > 0 && r.maxHold > 0 {
		return r, engine.Invalid("Lease and MaxHold cannot be combined")
	}
	if r.try {
		r.deadline = time.Time{}
	}
	return r, nil
}

// limit is how long the hold may last, or 0.
func (r request) limit() time.Duration { return max(r.lease, r.maxHold) }

func (r request) terms(ttl time.Duration) engine.Terms {
	t := engine.Terms{Lease: ttl, Limit: r.limit(), Strict: r.limit() > 0 || r.minHold > 0}
	if t.Limit > 0 {
		t.Lease = min(ttl, t.Limit)
	}
	if r.gathering {
		t.Limit = 0
	} else if r.lease > 0 {
		t.Lease = r.lease
	}
	return t
}

// overdue reports whether the call may wait no longer.
func (r request) overdue() bool {
	return r.try || !r.deadline.IsZero() && !time.Now().Before(r.deadline)
}

func checkLease(what string, d time.Duration) error {
	if d < minLease {
		return engine.Invalid(fmt.Sprintf("%s is %v, and must be at least %v", what, d, minLease))
	}
	return nil
}

func checkNotNegative(what string, d time.Duration) error {
	if d < 0 {
		return engine.Invalid(fmt.Sprintf("%s is %v, and must not be negative", what, d))
	}
	return nil
}
