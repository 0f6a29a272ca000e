package main

import (
	"context"
	_ "embed"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/rlock"
)

// A shelf is two keys: the units left, and the set of orders that have one.
type shelf struct{ stock, orders string }

// A way gives an order a unit if one is left. Asked again, it answers the same.
type way func(s shelf, ctx context.Context, in stage.Instance, order string) (bool, error)

// take reads, decides and writes. Alone, it is a race.
func (s shelf) take(ctx context.Context, rdb redis.Cmdable, order string) (bool, error) {
	if has, err := rdb.SIsMember(ctx, s.orders, order).Result(); has || err != nil {
		return has, err
	}
	left, err := rdb.Get(ctx, s.stock).Int()
	if left <= 0 || err != nil {
		return false, err
	}
	_, err = rdb.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.Set(ctx, s.stock, left-1, 0)
		tx.SAdd(ctx, s.orders, order)
		return nil
	})
	return err == nil, err
}

// withLock makes callers take turns. It works whatever take has to reach.
func (s shelf) withLock(ctx context.Context, in stage.Instance, order string) (got bool, err error) {
	err = rlock.New(in.Keyhold, "lock:stock").Do(ctx, func(ctx context.Context) error {
		got, err = s.take(ctx, in.Redis, order)
		return err
	})
	return got, err
}

// withWatch lets callers race, and has each loser start again. An answer that
// wrote nothing is checked too, since its two reads may straddle a write.
func (s shelf) withWatch(ctx context.Context, in stage.Instance, order string) (got bool, err error) {
	for {
		err = in.Redis.Watch(ctx, func(tx *redis.Tx) error {
			if got, err = s.take(ctx, tx, order); !got && err == nil {
				_, err = tx.TxPipelined(ctx, func(tx redis.Pipeliner) error { return tx.Ping(ctx).Err() })
			}
			return err
		}, s.stock)
		if !errors.Is(err, redis.TxFailedErr) {
			return got, err
		}
	}
}

//go:embed take.lua
var takeLua string

var takeScript = redis.NewScript(takeLua)

// withScript has Redis do all of take in one step, so nobody waits or retries.
func (s shelf) withScript(ctx context.Context, in stage.Instance, order string) (bool, error) {
	return takeScript.Run(ctx, in.Redis, []string{s.stock, s.orders}, order).Bool()
}
