package peer

import (
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
)

// An Increment is one turn at the counter.
type Increment struct {
	// Value is what the turn wrote.
	Value int
	Fence int64
}

// Increment adds one to a counter under a lock. It reads, pauses and writes, so
// two holders at once would write the same value.
func (p *Peer) Increment(r Request, done *Increment) (err error) {
	var grant Grant
	if err := p.Lock(r, &grant); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Unlock(grant, new(bool))) }()
	if grant.Busy {
		return errors.New("the lock stayed busy")
	}
	key := p.Prefix + "counter"
	value, err := p.rdb.Get(p.ctx, key).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	time.Sleep(time.Millisecond)
	*done = Increment{Value: value + 1, Fence: grant.Fence}
	return p.rdb.Set(p.ctx, key, done.Value, 0).Err()
}
