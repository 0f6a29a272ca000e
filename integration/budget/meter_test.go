package budget

import (
	"context"
	_ "embed"
	"sync"

	"github.com/redis/go-redis/v9"
)

//go:embed meter.lua
var meterLua string

// A meter is a go-redis hook that overhears the scripts, and puts meter.lua around them.
type meter struct {
	off bool // it only overhears

	mu      sync.Mutex        // guards the fields below
	latest  string            // the script that was sent last, as the library wrote it
	digests map[string]string // of the metered scripts, by those of the library's
	before  func()            // runs before each script is sent, if it is set
}

func (m *meter) rewrite(cmd redis.Cmder) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch args := cmd.Args(); cmd.Name() {
	case "eval":
		if m.latest = args[1].(string); !m.off {
			source := meterLua + "return metered(function()\n" + m.latest + "\nend)"
			args[1], m.digests[redis.NewScript(m.latest).Hash()] = source, redis.NewScript(source).Hash()
		}
	case "evalsha":
		if m.before != nil {
			m.before()
		}
		if digest, ok := m.digests[args[1].(string)]; ok {
			args[1] = digest
		}
	}
}

func (m *meter) beforeEachRun(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.before = f
}

func (m *meter) overheard() *redis.Script {
	m.mu.Lock()
	defer m.mu.Unlock()
	return redis.NewScript(m.latest)
}

func (m *meter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (m *meter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		m.rewrite(cmd)
		return next(ctx, cmd)
	}
}

func (m *meter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			m.rewrite(cmd)
		}
		return next(ctx, cmds)
	}
}
