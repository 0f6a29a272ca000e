package engine

import (
	"errors"
	"fmt"
	"strings"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// The causes that package keyhold publishes and documents.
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

// The ways in which a grant is lost.
var (
	ErrGone    = fmt.Errorf("%w: Redis no longer has it", ErrLost)
	ErrExpired = fmt.Errorf("%w: its time ran out", ErrLost)
)

var (
	errLate        = fmt.Errorf("%w: the reply took longer than the lease", ErrUnavailable)
	errUnconfirmed = fmt.Errorf("%w: it has not confirmed the call in time", ErrUnavailable)
)

// Busy is ErrBusy together with a holder, if one is known.
type Busy string

func (Busy) Error() string { return ErrBusy.Error() }

func (Busy) Unwrap() error { return ErrBusy }

// Invalid returns ErrInvalid with its reason.
func Invalid(reason string) error { return fmt.Errorf("%w: %s", ErrInvalid, reason) }

// Cause turns the failure of a call into one of the published causes.
func Cause(err error) error {
	if raised, ok := errors.AsType[transport.ScriptError](err); ok {
		if reason, ok := after(raised, "INVALID "); ok {
			return Invalid(reason)
		}
		if reason, ok := after(raised, "WRONGKIND "); ok {
			return fmt.Errorf("%w: %s", ErrWrongKind, reason)
		}
		if _, ok := after(raised, "WRONGTYPE"); ok {
			return fmt.Errorf("%w: it has another type", ErrWrongKind)
		}
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

func after(raised transport.ScriptError, code string) (string, bool) {
	_, rest, found := strings.Cut(string(raised), code)
	return rest, found
}

// Verdict reads the result of a call that asks whether a token is in: nil,
// ErrGone, or why there is no answer.
func Verdict(r transport.Result) error {
	if r.Err != nil && !errors.Is(r.Err, transport.ErrUnacknowledged) {
		if cause := Cause(r.Err); !errors.Is(cause, ErrWrongKind) {
			return cause
		}
		return ErrGone
	}
	if r.Int == 0 {
		return ErrGone
	}
	if r.Err != nil {
		return Cause(r.Err)
	}
	return nil
}
