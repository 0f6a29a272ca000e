package lease

import (
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/watchdog"
)

// Renew implements [watchdog.Holder].
func (l *Lease) Renew() { l.renew(nil) }

// RenewIn brings the next renewal forward to at most d from now.
func (l *Lease) RenewIn(d time.Duration) { l.watchdog.RenewIn(&l.validity, d) }

// Restart confirms the grant with Redis, and hands done the outcome. If settings
// have a Limit, that counts from now, which is how a multi-lock starts the Lease
// of all its members together.
func (l *Lease) Restart(settings Settings, done func(error)) {
	l.mu.Lock()
	if now := time.Now(); settings.Limit > 0 && (l.limit.IsZero() || now.Add(settings.Limit).Before(l.limit)) {
		l.limit, l.settings.Length, l.settings.Confirm = now.Add(settings.Limit), settings.Length, true
		l.shorten(l.trusted(l.term(now, settings.Limit)))
	}
	l.mu.Unlock()
	l.renew(done)
}

// renew hands the outcome to done, or to the holder if done is nil.
func (l *Lease) renew(done func(error)) {
	l.mu.Lock()
	term, renewable := l.term(time.Now(), l.settings.Length), l.state == held
	l.mu.Unlock()
	if !renewable {
		if done != nil {
			done(errs.ErrGone)
		}
		return
	}
	l.store.Renew(term.Length, func(err error) {
		holder, err := l.renewed(term, err)
		if errors.Is(err, errs.ErrLost) {
			l.End(err)
		}
		if done != nil {
			done(err)
		} else if holder != nil {
			holder.Renewed(err)
		}
	})
}

// renewed records the outcome of a renewal, and returns who should hear of it.
func (l *Lease) renewed(term watchdog.Term, err error) (Holder, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failure = err; err == nil && !l.watchdog.Confirm(&l.validity, l.trusted(term)) {
		err = errs.ErrExpired // a lease that has run out is never revived
	}
	if l.state != held || errors.Is(err, errs.ErrLost) || term.Final && l.settings.Reassert {
		return nil, err
	}
	return l.holder, err
}

// Expire implements [watchdog.Holder].
func (l *Lease) Expire() {
	cause := errs.ErrExpired
	l.mu.Lock()
	if l.failure != nil {
		cause = fmt.Errorf("%w, and renewal failed: %s", cause, l.failure.Error())
	}
	l.mu.Unlock()
	l.End(cause)
}
