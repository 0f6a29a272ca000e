package main

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/rwlock"
)

// A cache is one instance's view of a price list in Redis. The list is rebuilt
// row by row, so a reader without the lock could see half of it.
type cache struct {
	stage.Instance
	key     string
	load    func() []string // the expensive query
	flights singleflight.Group
}

func (c *cache) lock() *rwlock.Mutex { return rwlock.New(c.Keyhold, "lock:prices") }

// get returns the rows, and whether it found the cache empty.
func (c *cache) get(ctx context.Context) (rows []string, missed bool, err error) {
	if rows, err = c.read(ctx); len(rows) > 0 || err != nil {
		return rows, false, err
	}
	// One goroutine of each instance is enough to queue for the write lock.
	filled, err, _ := c.flights.Do(c.key, func() (any, error) {
		ctx, cancel := context.WithTimeout(keyhold.Detach(ctx), time.Minute)
		defer cancel()
		return c.fill(ctx)
	})
	return filled.([]string), true, err
}

func (c *cache) read(ctx context.Context) (rows []string, err error) {
	err = c.lock().Read().Do(ctx, func(ctx context.Context) error {
		rows, err = c.Redis.LRange(ctx, c.key, 0, -1).Result()
		return err
	})
	return rows, err
}

// fill looks again under the write lock, since another instance may have come first.
func (c *cache) fill(ctx context.Context) (rows []string, err error) {
	err = c.lock().Write().Do(ctx, func(ctx context.Context) error {
		if rows, err = c.read(ctx); len(rows) > 0 || err != nil {
			return err
		}
		rows = c.load()
		return c.store(ctx, rows)
	})
	return rows, err
}

// refresh replaces the rows while no reader is looking.
func (c *cache) refresh(ctx context.Context) error {
	return c.lock().Write().Do(ctx, func(ctx context.Context) error { return c.store(ctx, c.load()) })
}

func (c *cache) store(ctx context.Context, rows []string) error {
	if err := c.Redis.Del(ctx, c.key).Err(); err != nil {
		return err
	}
	for _, row := range rows {
		if err := c.Redis.RPush(ctx, c.key, row).Err(); err != nil {
			return err
		}
	}
	return c.Redis.Expire(ctx, c.key, time.Hour).Err()
}
