package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/rlock"
	"github.com/keyhold-go/keyhold/semaphore"
)

const (
	permits = 3
	idle    = 100 * time.Millisecond
)

// A worker is one instance. A task is always in exactly one list, the pending
// one or a worker's own, until it is done. It may be done more than once.
type worker struct {
	stage.Instance
	key      func(name string) string
	handle   func(ctx context.Context, task string) error
	requeued func(task string)
}

func (w worker) pending() string { return w.key("{tasks}:pending") }

func (w worker) processing(name string) string { return w.key("{tasks}:processing:" + name) }

// alive is the lock that a worker holds for as long as it lives.
func (w worker) alive(name string) keyhold.Locker { return rlock.New(w.Keyhold, "lock:worker:"+name) }

// work takes tasks until ctx ends. After a stall that cost it a lock, it starts
// again from its own list.
func (w worker) work(ctx context.Context) error {
	if err := w.Redis.SAdd(ctx, w.key("workers"), w.Name).Err(); err != nil {
		return err
	}
	for {
		err := w.alive(w.Name).Do(ctx, func(ctx context.Context) error {
			err := w.requeue(ctx, w.Name)
			for err == nil {
				err = w.takeOne(ctx)
			}
			return err
		})
		if !errors.Is(err, keyhold.ErrLost) {
			return err
		}
	}
}

func (w worker) takeOne(ctx context.Context) error {
	err := semaphore.New(w.Keyhold, "permits:tasks", permits).Do(ctx, func(ctx context.Context) error {
		task, err := w.Redis.LMove(ctx, w.pending(), w.processing(w.Name), "LEFT", "RIGHT").Result()
		if err != nil {
			return err
		}
		if err := w.handle(ctx, task); err != nil {
			return err
		}
		return w.Redis.LRem(ctx, w.processing(w.Name), 1, task).Err()
	})
	if errors.Is(err, redis.Nil) {
		return pause(ctx)
	}
	return err
}

// supervise has one instance at a time look for workers that have died.
func (w worker) supervise(ctx context.Context) error {
	return leader.New(w.Keyhold, "leader:tasks").Run(ctx, func(ctx context.Context) (err error) {
		for err == nil {
			err = errors.Join(w.reap(ctx), pause(ctx))
		}
		return err
	})
}

// reap requeues the tasks of each worker whose lock it can take.
func (w worker) reap(ctx context.Context) error {
	names, err := w.Redis.SMembers(ctx, w.key("workers")).Result()
	for _, name := range names {
		err := w.alive(name).Do(ctx, func(ctx context.Context) error { return w.requeue(ctx, name) }, keyhold.Wait(0))
		if err != nil && !errors.Is(err, keyhold.ErrBusy) {
			return err
		}
	}
	return err
}

func (w worker) requeue(ctx context.Context, name string) error {
	for {
		task, err := w.Redis.LMove(ctx, w.processing(name), w.pending(), "RIGHT", "LEFT").Result()
		if errors.Is(err, redis.Nil) {
			return nil
		} else if err != nil {
			return err
		}
		w.requeued(task)
	}
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(idle):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
