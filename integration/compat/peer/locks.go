package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/fairlock"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/redlock"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/rwlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

// Name is the one name that peers use. Tests keep apart by their prefix.
const Name = "shared"

// Permits is the semaphore's limit, unless one is stored.
const Permits = 3

// A Kind is a way to take Name.
type Kind string

// The kinds. Two holds of TwoPermits do not fit in Permits.
const (
	RLock      Kind = "rlock"
	FairLock   Kind = "fairlock"
	Read       Kind = "read"
	Write      Kind = "write"
	OnePermit  Kind = "one permit"
	TwoPermits Kind = "two permits"
	MultiLock  Kind = "multilock"
	RedLock    Kind = "redlock"
	Leader     Kind = "leader"
)

func (p *Peer) locker(kind Kind) keyhold.Locker {
	c := p.clients[0]
	return map[Kind]keyhold.Locker{
		RLock:      rlock.New(c, Name),
		FairLock:   fairlock.New(c, Name),
		Read:       rwlock.New(c, Name).Read(),
		Write:      rwlock.New(c, Name).Write(),
		OnePermit:  p.semaphore(),
		TwoPermits: p.semaphore().Weight(2),
		MultiLock:  multilock.New(fairlock.New(c, Name+":second"), rlock.New(c, Name)),
		RedLock:    redlock.New(p.clients, Name),
	}[kind]
}

func (p *Peer) semaphore() *semaphore.Semaphore { return semaphore.New(p.clients[0], Name, Permits) }

func (p *Peer) admin(kind Kind) keyhold.Admin {
	switch kind {
	case FairLock:
		return fairlock.New(p.clients[0], Name)
	case Read, Write:
		return rwlock.New(p.clients[0], Name)
	case OnePermit, TwoPermits:
		return p.semaphore()
	default:
		return rlock.New(p.clients[0], Name)
	}
}

// A Request asks for a lock.
type Request struct {
	Kind Kind
	Wait time.Duration
}

// A Grant describes a hold, unless Busy is set.
type Grant struct {
	Busy  bool
	Owner string
	Fence int64
}

// Lock takes a lock, or the leadership, until Unlock.
func (p *Peer) Lock(r Request, grant *Grant) error {
	h, unlock, err := p.lock(r)
	if grant.Busy = errors.Is(err, keyhold.ErrBusy); grant.Busy {
		return nil
	}
	if err != nil {
		return err
	}
	// A multi-lock's owner and fence are those of its parts.
	if parts := h.Parts(); r.Kind == MultiLock {
		h = parts[len(parts)-1]
	}
	*grant = Grant{Owner: h.Owner(), Fence: h.Fence()}
	p.unlocks.Store(grant.Owner, unlock)
	return nil
}

func (p *Peer) lock(r Request) (h *keyhold.Hold, unlock func() error, err error) {
	if r.Kind == Leader {
		return p.lead(r.Wait)
	}
	h, err = p.locker(r.Kind).Lock(p.ctx, keyhold.Wait(r.Wait))
	return h, h.Unlock, err
}

// lead makes a term of office look like a hold of any other lock.
func (p *Peer) lead(wait time.Duration) (h *keyhold.Hold, stepDown func() error, err error) {
	ctx, cancel := context.WithCancel(p.ctx)
	elected, ended := make(chan *keyhold.Hold, 1), make(chan error, 1)
	go func() {
		ended <- leader.New(p.clients[0], Name).Run(ctx, func(ctx context.Context) error {
			elected <- keyhold.FromContext(ctx)
			<-ctx.Done()
			return nil
		})
	}()
	stepDown = func() error {
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			return fmt.Errorf("the campaign ended with %w", err)
		}
		return nil
	}
	select {
	case h := <-elected:
		return h, stepDown, nil
	case <-time.After(wait):
		if err := stepDown(); err != nil {
			return nil, nil, err
		}
		return nil, nil, keyhold.ErrBusy
	}
}

// Unlock ends a Grant, and reports whether it had been lost.
func (p *Peer) Unlock(grant Grant, lost *bool) error {
	unlock, ok := p.unlocks.LoadAndDelete(grant.Owner)
	if !ok {
		return fmt.Errorf("%+v is not open", grant)
	}
	err := unlock.(func() error)()
	if *lost = errors.Is(err, keyhold.ErrLost); *lost {
		return nil
	}
	return err
}

// Inspect is keyhold.Admin's.
func (p *Peer) Inspect(kind Kind, state *keyhold.State) (err error) {
	*state, err = p.admin(kind).Inspect(p.ctx)
	return err
}

// ForceUnlock is keyhold.Admin's.
func (p *Peer) ForceUnlock(kind Kind, held *bool) (err error) {
	*held, err = p.admin(kind).ForceUnlock(p.ctx)
	return err
}

// Leader returns who leads the election called name.
func (p *Peer) Leader(name string, who *leader.Leader) (err error) {
	*who, err = leader.New(p.clients[0], name).Leader(p.ctx)
	return err
}
