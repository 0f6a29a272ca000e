package sim

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/keyhold-go/keyhold/internal/sim/store"
)

// roomyPool is the size of a go-redis pool that no test has tuned. It is never full.
const roomyPool = 256

// FillPool sends one BLPOP for each connection of the client's go-redis pool, as a
// service with many queue workers would. They block for d, in whole seconds, and
// FillPool returns when all have come back. Give the client a small PoolSize first.
func (l *Link) FillPool(d time.Duration) {
	l.world.Logf(l.name, "** fills its pool with BLPOPs of %v", d)
	var workers sync.WaitGroup
	for range l.redis.Options().PoolSize {
		workers.Go(func() { l.redis.BLPop(context.Background(), d, "jobs") })
	}
	workers.Wait()
}

// blockOnList serves a BLPOP. No list ever has an element.
func (c *conn) blockOnList(command Command) {
	seconds, err := strconv.Atoi(command[len(command)-1])
	if err != nil {
		c.answer(command, store.Error("ERR timeout is not an integer or out of range"))
		return
	}
	c.link.world.after(time.Duration(seconds)*time.Second, func() { c.push(nil, command, store.Reply{}) })
}

// dropPoolTimers follows a world. A caller that waits for a full pool takes a timer
// from a [sync.Pool] of go-redis's, and it is fatal to use one of another bubble.
// Two collections empty every such list.
func (w *World) dropPoolTimers() {
	if slices.ContainsFunc(w.links, func(l *Link) bool { return l.redis != nil && l.redis.Options().PoolSize < roomyPool }) {
		runtime.GC()
		runtime.GC()
	}
}
