//go:build linux

package chaos

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// registers is the store that the locks protect: a counter for each lock, on a
// server that no fault touches. Holders increment it by a read and a later write.
type registers struct{ rdb *redis.Client }

var errFenced = errors.New("the register has seen a higher fence")

// The store counts the writes that it accepts, since a writer may not live to.
var access = redis.NewScript(`
local register, fence, value = KEYS[1], ARGV[1], ARGV[2]
if tonumber(fence) < tonumber(redis.call('hget', register, 'fence') or 0) then return false end
redis.call('hset', register, 'fence', fence)
if value then
  redis.call('hset', register, 'value', value)
  redis.call('hincrby', register, 'writes', 1)
end
return redis.call('hincrby', register, 'value', 0)`)

func (r registers) run(c claim, args ...any) (int, error) {
	value, err := access.Run(context.Background(), r.rdb, []string{string(c.Lock)}, args...).Int()
	if errors.Is(err, redis.Nil) {
		return 0, errFenced
	}
	return value, err
}

func (r registers) read(c claim) (int, error) { return r.run(c, c.Fence) }

func (r registers) write(c claim, value int) error {
	_, err := r.run(c, c.Fence, value)
	return err
}

// check wants each register to have risen by one for each accepted write.
func (r registers) check(ctx context.Context) (found []violation, err error) {
	for _, l := range locksOf(tiers) {
		fields, err := r.rdb.HGetAll(ctx, string(l)).Result()
		if err != nil {
			return nil, err
		}
		if writes := fields["writes"]; writes != "" && writes != fields["value"] {
			found = append(found, violation{lostUpdate, l, fmt.Sprintf("%s increments came to %s", writes, fields["value"])})
		}
	}
	return found, nil
}
