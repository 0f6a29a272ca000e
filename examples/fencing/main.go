// Fencing has a holder stall past its lease, just after checking that it still
// held the lock. The next holder writes, and the store refuses the late write. It
// fails if the late write lands.
//
//	go run ./examples/fencing [-redis URL]
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/rlock"
)

const lease = time.Second

var errFenced = errors.New("the store has seen a higher fence")

//go:embed write.lua
var writeLua string

var writeScript = redis.NewScript(writeLua)

// write is the store's side: it compares the fence and writes in one step.
func write(ctx context.Context, rdb *redis.Client, key string, fence int64, text string) error {
	stored, err := writeScript.Run(ctx, rdb, []string{key}, fence, text).Bool()
	if err == nil && !stored {
		return errFenced
	}
	return err
}

// An edit is one instance's attempt to write its name into a document.
type edit struct {
	fence int64
	err   error
}

func editAs(ctx context.Context, in stage.Instance, name, key string, stall func(), opts ...keyhold.Option) (e edit) {
	mu := rlock.New(in.Keyhold, "lock:"+name)
	e.err = mu.Do(ctx, func(ctx context.Context) error {
		e.fence = keyhold.FromContext(ctx).Fence()
		stall()
		// As with a write that was already on its way, the loss cannot cancel it.
		return write(context.WithoutCancel(ctx), in.Redis, key, e.fence, in.Name)
	}, opts...)
	return e
}

// A race is an edit that stalled, the one that overtook it, and the text that was left.
type race struct {
	stalled, next edit
	text          string
}

func overtake(ctx context.Context, env *stage.Env, slow, quick stage.Instance, name string) (r race, err error) {
	key := env.Key(name)
	r.stalled = editAs(ctx, slow, name, key, func() {
		// The stall lasts until another instance has had the lock and written.
		r.next = editAs(ctx, quick, name, key, func() {})
	}, keyhold.Lease(lease))
	if r.next.fence == 0 || r.next.err != nil {
		return r, errors.Join(r.next.err, r.stalled.err)
	}
	r.text, err = env.Redis.HGet(ctx, key, "text").Result()
	return r, err
}

func main() { stage.Main("fencing", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	started, err := env.Instances(2)
	if err != nil {
		return err
	}
	slow, quick := started[0], started[1]
	r, err := overtake(ctx, env, slow, quick, "document")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s locks for %v with fence %d, and stalls.\n", slow.Name, lease, r.stalled.fence)
	fmt.Fprintf(out, "%s locks with fence %d, and writes.\n", quick.Name, r.next.fence)
	fmt.Fprintf(out, "%s wakes and writes. Refused by the store: %t. Told of its loss: %t.\n",
		slow.Name, errors.Is(r.stalled.err, errFenced), errors.Is(r.stalled.err, keyhold.ErrLost))
	fmt.Fprintf(out, "The document says %q.\n", r.text)
	if r.text != quick.Name {
		return errors.New("the late write landed")
	}
	return nil
}
