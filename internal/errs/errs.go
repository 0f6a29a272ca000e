// Package errs has the causes of failure that package keyhold publishes, so that
// the packages below it can return them.
package errs

import (
	"errors"
	"fmt"
	"time"
)

// The causes that packages keyhold and rwlock publish and document.
var (
	ErrBusy        = errors.New("lock is busy")
	ErrLost        = errors.New("lock was lost")
	ErrReleased    = errors.New("lock was already released")
	ErrClosed      = errors.New("client is closed")
	ErrUnavailable = errors.New("redis is unavailable")
	ErrWrongKind   = errors.New("key is not a lock of this kind")
	ErrInvalid     = errors.New("invalid argument")
	ErrUpgrade     = errors.New("a read hold cannot become a write hold")
)

// The two ways in which a lease is lost.
var (
	ErrGone    = fmt.Errorf("%w: Redis no longer has it", ErrLost)
	ErrExpired = fmt.Errorf("%w: its time ran out", ErrLost)
)

// ErrLate is the failure of a caller whose lease is shorter than a round trip.
// It says nothing about Redis, so it is never shown to another caller.
var ErrLate = Unavailable(errors.New("the reply took longer than the lease"))

// ErrTimeout is within the error of a call that Redis did not answer.
var ErrTimeout = errors.New("no reply from Redis in time")

// ErrPaused is within the error of a grant that came too soon after the server may have
// lost locks. It passes by itself within Pause.
var ErrPaused = errors.New("no lock is granted for " + Pause.String())

// Pause goes with ErrPaused.
const Pause = 3 * time.Second

// ErrOverloaded is within the error of a call that the client had no room for.
var ErrOverloaded = errors.New("the client is overloaded")

// Overloaded returns ErrOverloaded with its reason. Another attempt would only add to the load.
func Overloaded(reason string) error { return Permanent(fmt.Errorf("%w: %s", ErrOverloaded, reason)) }

// Busy is ErrBusy together with a holder, if one is known.
type Busy string

func (Busy) Error() string { return ErrBusy.Error() }

func (Busy) Unwrap() error { return ErrBusy }

// Invalid returns ErrInvalid with its reason.
func Invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Unavailable returns ErrUnavailable with its reason.
func Unavailable(reason error) error { return fmt.Errorf("%w: %w", ErrUnavailable, reason) }

// Permanent marks a failure that another attempt would meet too, such as a wrong password.
func Permanent(err error) error { return permanent{err} }

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// IsPermanent reports whether err was marked by [Permanent].
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// IsOutage reports whether err may pass if the caller waits and tries again.
func IsOutage(err error) bool { return errors.Is(err, ErrUnavailable) && !IsPermanent(err) }
