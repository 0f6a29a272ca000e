package transport

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/health"
)

// singleShot keeps go-redis from re-sending a command, and a pipeline that has one.
type singleShot struct{ *redis.Cmd }

func (singleShot) NoRetry() bool { return true }

func command(args ...any) singleShot { return singleShot{redis.NewCmd(context.Background(), args...)} }

// Ask sends one command, once and outside any group.
func Ask(rdb sender, args ...any) *redis.Cmd {
	cmd := command(args...)
	process(rdb, []redis.Cmder{cmd})
	return cmd.Cmd
}

// WriteAndWait writes and removes a throwaway key, and returns how many replicas have
// acknowledged that once the given number has, or a grant would have stopped waiting.
func WriteAndWait(rdb redis.UniversalClient, key string, replicas int) (int, error) {
	write := command("eval", "redis.call('set', KEYS[1], '1', 'px', '2000') return redis.call('del', KEYS[1])", 1, key)
	wait := command("wait", replicas, waitMillis(rdb, health.MaxAckWait))
	if process(rdb, []redis.Cmder{write, wait}); write.Err() != nil {
		return 0, write.Err()
	}
	return wait.Int()
}

// process makes one round trip, and leaves each command's outcome in the command.
func process(rdb sender, commands []redis.Cmder) {
	if len(commands) == 1 {
		commands[0].SetErr(rdb.Process(context.Background(), commands[0]))
	} else {
		pipeline(rdb, commands)
	}
}

func exec(ctx context.Context, rdb sender, commands []redis.Cmder) error {
	pipe := rdb.Pipeline()
	for _, cmd := range commands {
		_ = pipe.Process(ctx, cmd) // only queues it
	}
	_, err := pipe.Exec(ctx)
	return err
}

func pipeline(rdb sender, commands []redis.Cmder) {
	if err := exec(context.Background(), rdb, commands); err != nil {
		// A failed handshake or a hook can leave the commands untouched.
		for _, cmd := range commands {
			if cmd, ok := cmd.(singleShot); ok && cmd.Err() == nil && cmd.Val() == nil {
				cmd.SetErr(err)
			}
		}
	}
}
