package keyhold

import (
	"time"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/lease"
)

const minLease = 10 * time.Millisecond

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
	optionMember // which only a multi-lock gives
)

// Wait bounds the wait for the lock, and not the work under it. When it is over
// the call fails with [ErrBusy], or with [ErrUnavailable] during an outage. It
// never cuts the first attempt short, so Wait(0) is one attempt. Just before it
// is over, as before a context's deadline, the caller steps aside for other waiters.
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

func parseOptions(try bool, opts []Option) (o engine.Options, err error) {
	o.Try = try
	for _, opt := range opts {
		d := min(opt.d, lease.Forever)
		switch opt.kind {
		case optionWait:
			if o.Try, o.Deadline, err = d == 0, (time.Time{}), checkAtLeast("Wait", d, 0); d > 0 {
				o.Deadline = time.Now().Add(d)
			}
		case optionLease:
			o.Lease, err = d, checkAtLeast("Lease", d, minLease)
		case optionMaxHold:
			o.MaxHold, err = d, checkAtLeast("MaxHold", d, minLease)
		case optionMinHold:
			o.MinHold, err = d, checkAtLeast("MinHold", d, 0)
		case optionMember:
			o.Member, o.MemberLimit = true, d
		}
		if err != nil {
			return o, err
		}
	}
	if o.Lease > 0 && o.MaxHold > 0 {
		err = errs.Invalid("Lease and MaxHold cannot be combined")
	}
	return o, err
}

func checkAtLeast(what string, d, least time.Duration) error {
	if d < least {
		return errs.Invalid("%s is %v, and must be at least %v", what, d, least)
	}
	return nil
}
