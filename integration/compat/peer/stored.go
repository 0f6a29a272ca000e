package peer

import (
	"time"

	"github.com/keyhold-go/keyhold/latch"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// SetPermits stores the semaphore's limit.
func (p *Peer) SetPermits(n int, _ *bool) error { return p.semaphore().SetPermits(p.ctx, n) }

// ResetPermits removes the stored limit.
func (p *Peer) ResetPermits(bool, *bool) error { return p.semaphore().ResetPermits(p.ctx) }

func (p *Peer) latch() *latch.Latch { return latch.New(p.clients[0], Name) }

// TrySetCount begins a round of the latch.
func (p *Peer) TrySetCount(count int, began *bool) (err error) {
	*began, err = p.latch().TrySetCount(p.ctx, count, time.Hour)
	return err
}

// CountDownAs counts the latch down, once for each id.
func (p *Peer) CountDownAs(id string, left *int) (err error) {
	*left, err = p.latch().CountDownAs(p.ctx, id)
	return err
}

// Count reads the latch.
func (p *Peer) Count(_ bool, count *int) (err error) {
	*count, err = p.latch().Count(p.ctx)
	return err
}

// Wait returns when the latch is at zero.
func (p *Peer) Wait(bool, *bool) error { return p.latch().Wait(p.ctx) }

// Limits each allow five events, and regain none while a test runs.
var Limits = map[string]ratelimit.Limit{
	"GCRA":   ratelimit.GCRA(5, time.Hour, 5),
	"Window": ratelimit.Window(5, time.Hour),
}

// Events are asked of one of the Limits.
type Events struct {
	Limit string
	N     int
}

// AllowN asks the rate limiter.
func (p *Peer) AllowN(e Events, result *ratelimit.Result) (err error) {
	*result, err = ratelimit.New(p.clients[0], Name, Limits[e.Limit]).AllowN(p.ctx, e.N)
	return err
}
