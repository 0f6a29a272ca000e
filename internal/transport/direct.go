package transport

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// singleShot keeps go-redis from re-sending a command, and a pipeline that has one.
type singleShot struct{ *redis.Cmd }

func (singleShot) NoRetry() bool { return true }

func command(args ...any) singleShot { return singleShot{redis.NewCmd(context.Background(), args...)} }

// Ask sends one command, once and outside any group.
func Ask(rdb redis.UniversalClient, args ...any) *redis.Cmd {
	cmd := command(args...)
	process(rdb, []singleShot{cmd})
	return cmd.Cmd
}

// process makes one round trip, and leaves each command's outcome in the command.
func process(rdb redis.UniversalClient, commands []singleShot) {
	ctx := context.Background()
	if len(commands) == 1 {
		commands[0].SetErr(rdb.Process(ctx, commands[0]))
		return
	}
	pipe := rdb.Pipeline()
	for _, cmd := range commands {
		_ = pipe.Process(ctx, cmd) // only queues it
	}
	if _, err := pipe.Exec(ctx); err != nil {
		// A failed handshake or a hook can leave the commands untouched.
		for _, cmd := range commands {
			if cmd.Err() == nil && cmd.Val() == nil {
				cmd.SetErr(err)
			}
		}
	}
}
