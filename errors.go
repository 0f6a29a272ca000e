package keyhold

import (
	"errors"
	"strconv"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// The causes of failure, for [errors.Is]. A call that its context ended matches
// the context's error instead.
var (
	// ErrBusy means that someone else has the lock. It never stands for an outage.
	ErrBusy error
	// ErrLost means that the hold ended before Unlock: its time ran out, or
	// Redis no longer has it. Someone else may have the lock.
	ErrLost error
	// ErrReleased means that Unlock has been called on the hold.
	ErrReleased error
	// ErrClosed means that the Client has been closed.
	ErrClosed error
	// ErrUnavailable means that Redis could not be reached, refused the call,
	// could not replicate it, or may not grant a lock just now: it has been
	// replaced within the last 3 seconds, or is about to evict keys. It also means that
	// the client has more calls than it can send. The error wraps the reason.
	ErrUnavailable error
	// ErrWrongKind means that the key holds other data, or another kind of
	// lock. The key is left as it was.
	ErrWrongKind error
	// ErrInvalid means a bad argument, to this call or to the lock's constructor.
	ErrInvalid error
)

// They are set here so that their documentation shows no internal name.
func init() {
	ErrBusy, ErrLost, ErrReleased, ErrClosed = errs.ErrBusy, errs.ErrLost, errs.ErrReleased, errs.ErrClosed
	ErrUnavailable, ErrWrongKind, ErrInvalid = errs.ErrUnavailable, errs.ErrWrongKind, errs.ErrInvalid
}

// Error says which call on which lock failed, for [errors.As].
type Error struct {
	// Op is the call, such as "lock" or "unlock".
	Op string
	// Name is the lock's name, without the client's prefix.
	Name string
	// Holder is an owner that was in the way, if the lock was busy.
	Holder string
	// Err is the cause.
	Err error
}

// shownName keeps a name that is far too long from flooding a log.
const shownName = 256

// Error quotes the name and the holder, so that neither can forge a log line.
func (e *Error) Error() string {
	text := "keyhold: " + e.Op
	if len(e.Name) > shownName {
		text += " " + strconv.Quote(e.Name[:shownName]) + "..."
	} else if e.Name != "" {
		text += " " + strconv.Quote(e.Name)
	}
	if e.Err != nil {
		text += ": " + e.Err.Error()
	}
	if e.Holder != "" {
		text += ", held by " + strconv.Quote(e.Holder)
	}
	return text
}

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.Err }

// failure leaves nil as it is, and an error that already names its lock.
func failure(op, name string, err error) error {
	if _, named := err.(*Error); named || err == nil { //nolint:errorlint // a wrapped one belongs to an enclosing hold
		return err
	}
	holder, _ := errors.AsType[errs.Busy](err)
	return &Error{Op: op, Name: name, Holder: string(holder), Err: err}
}
