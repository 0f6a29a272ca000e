package diagnose

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
)

const (
	scratchLease = 10 * time.Second
	// messageWait bounds the wait for a subscription, and then for its message.
	messageWait = 2 * time.Second

	cureScripts = "mend what the finding on scripts says"
	cureRights  = "give the user the commands and key patterns that docs/deployment.md lists"
)

//go:embed commands.lua
var commandsLua string

// scripts fails only if the server stops answering.
func (p primary) scripts(ctx context.Context) (assessment, error) {
	name := p.scratch.Space.Name(p.name)
	refused, err := transport.Ask(p.rdb, "eval", commandsLua, 1, name.Helper("commands")).StringSlice()
	if err == nil && len(refused) > 0 {
		return unsafe(cureRights, "scripts may not use %s", strings.Join(refused, ", ")), nil
	}
	if err == nil {
		err = p.lockAndUnlock(ctx)
		// What a refusal leaves behind expires.
		transport.Ask(p.rdb, "eval", "return redis.call('del', KEYS[1])", 1, p.scratch.Space.InSlot(name.Slot, keys.Fence))
	}
	if err == nil {
		return fine("a lock was taken and released, and every command that locks use is allowed"), nil
	}
	if errors.Is(err, transport.ErrUnacknowledged) {
		return unsafe("mend what the finding on the role says", "a lock cannot be taken: %v", err), nil
	}
	refusal := transport.Refusal(err)
	if refusal == nil {
		return assessment{}, err
	}
	return unsafe(transport.Cure(refusal), "a lock cannot be taken and released: %v", refusal), nil
}

func (p primary) lockAndUnlock(ctx context.Context) error {
	lock := engine.NewLock(p.scratch, rules.RLock, p.name, engine.Exclusive, rules.NeedOne)
	if lock.Err != nil {
		return lock.Err
	}
	grant := lock.Begin(engine.Options{Try: true}, nobody{})
	if err := grant.Await(ctx, time.Time{}); err != nil {
		return err
	}
	return grant.Release(time.Time{}).Wait(ctx, time.Now().Add(engine.Patience))
}

// nobody holds a grant that is released at once.
type nobody struct{}

func (nobody) Renewed(error) {}
func (nobody) Ended(error)   {}

func (p primary) pubSub(ctx context.Context) assessment {
	if err := p.echo(ctx); err != nil {
		return warning("allow SUBSCRIBE, UNSUBSCRIBE, PING and PUBLISH, and the channels "+p.user.Space.Channel("client", "*"),
			"waiters poll, and are up to a second late: %v", err)
	}
	return fine("a script's message reached the client")
}

// echo sends a message the way that a release does, to a channel like the client's.
func (p primary) echo(ctx context.Context) error {
	events := make(chan error, 1)
	tell := func(err error) {
		select {
		case events <- err:
		default:
		}
	}
	await := func(failure string) error {
		select {
		case err := <-events:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(messageWait):
			return errors.New(failure)
		}
	}
	hub := pubsub.New(p.user.Redis, tell)
	defer hub.Close()
	channel := p.user.Space.Channel("client", uuid.NewString())
	hub.Subscribe(channel, pubsub.Listener{
		Changed: func() { tell(nil) },
		Message: func(string) { tell(errHeard) },
	})
	if err := await("the server does not confirm a subscription"); err != nil {
		return err
	}
	if err := p.run("redis.call('publish', ARGV[1], '1')", channel); err != nil {
		return err
	}
	switch err := await("a published message does not arrive"); {
	case errors.Is(err, errHeard):
		return nil
	case err != nil:
		return err
	}
	return errors.New("the subscription was dropped")
}

var errHeard = errors.New("the message arrived")

// redisson tries the channels and keys that Redisson derives from a lock's key.
// Locks go on without them, since they lie outside the prefix.
func (p primary) redisson() assessment {
	const risk = "locks that are shared with Redisson are not safe, and others are not affected"
	name := p.scratch.Space.Name(p.name)
	marker := strings.TrimPrefix(name.Redisson(""), ":") + ":" + p.scratch.ID() + ":1:rwlock_timeout:1"
	if err := p.run("redis.call('set', ARGV[1], '1', 'xx')", marker); err != nil {
		return warning("to share locks with Redisson, allow the keys ~{"+string(p.user.Space)+"*", "%s: its read markers are refused: %v", risk, err)
	}
	publish := "redis.call('publish', ARGV[1], '0')"
	if p.user.Transport.Sharded() {
		publish = "redis.call(redis.REDIS_VERSION_NUM and 'spublish' or 'publish', ARGV[1], '0')"
	}
	for _, stem := range []string{"redisson_lock__channel", "redisson_rwlock"} {
		if err := p.run(publish, name.Redisson(stem)); err != nil {
			return warning("to share locks with Redisson, allow PUBLISH, SPUBLISH and the channels &redisson_*",
				"Redisson's waiters would sleep through releases, and others are not affected: its channels are refused: %v", err)
		}
	}
	return fine("its channels and read markers are allowed")
}

// run runs Lua on the shard of the throwaway lock.
func (p primary) run(lua, arg string) error {
	return transport.Ask(p.rdb, "eval", lua+" return 1", 1, p.scratch.Space.Name(p.name).Key, arg).Err()
}
