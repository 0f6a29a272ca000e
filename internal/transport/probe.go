package transport

import (
	"errors"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/health"
	"github.com/keyhold-go/keyhold/internal/keys"
)

// probeKeys is large enough that an endpoint with two shards does not pass by chance.
const probeKeys = 32

// A probe finds out whether one script may touch keys of several slots. A proxy
// can call itself standalone and still route a script by its first key, which
// would put the other locks of a group on the wrong shard without an error.
type probe struct {
	began  atomic.Pointer[time.Time] // of the latest probe
	passed atomic.Pointer[time.Time] // when the latest probe began, if it passed
}

// mayMixKeys reports whether a script may serve any locks together now. It
// starts the next probe early enough that a busy client is never without a result.
func (n *node) mayMixKeys() bool {
	now, life := time.Now(), max(n.t.TTL, time.Second)
	began := n.probe.began.Load()
	if (began == nil || now.Sub(*began) > life/2) && !n.t.closed.Load() && n.probe.began.CompareAndSwap(began, &now) {
		go n.pool.use(0, func(s sender) {
			if KeysStayPut(s, n.t.Space) == nil {
				n.probe.passed.Store(&now)
			} else {
				n.probe.passed.Store(nil)
			}
		})
	}
	passed := n.probe.passed.Load()
	return passed != nil && now.Sub(*passed) < life
}

// crossSlotWords are how Redis and its proxies refuse a script whose keys lie on several shards.
var crossSlotWords = regexp.MustCompile(`^CROSSSLOT|keys must (be )?in (the )?same slot|Cross-slot`)

// ErrScattered says that one script cannot serve keys of several slots.
var ErrScattered = errors.New("the endpoint keeps keys of different slots apart")

// KeysStayPut writes keys together and takes them back one by one. It returns
// nil if all were there, ErrScattered if not, or why it cannot tell.
func KeysStayPut(rdb sender, space keys.Space) error {
	role := keys.Role("probe:" + uuid.NewString())
	write := []any{"eval", "for _, key in ipairs(KEYS) do redis.call('set', key, '1', 'px', '2000') end return 1", probeKeys}
	reads := make([]redis.Cmder, probeKeys)
	for i := range reads {
		key := space.InSlot(uint16(i*(keys.Slots/probeKeys+1)), role)
		write = append(write, key)
		reads[i] = command("eval", "return redis.call('del', KEYS[1])", 1, key)
	}
	// Proxies word a refusal as they like, so any other shows in the reads.
	if err := Ask(rdb, write...).Err(); err != nil && (!answered(err) || Cure(err) == cureMemory || Cure(err) == health.CurePrimary) {
		return err
	}
	process(rdb, reads)
	if i := slices.IndexFunc(reads, func(read redis.Cmder) bool { return read.Err() != nil }); i >= 0 {
		return reads[i].Err()
	}
	if slices.ContainsFunc(reads, func(read redis.Cmder) bool { return read.(singleShot).Val() != int64(1) }) {
		return ErrScattered
	}
	return nil
}

func spanKeys(calls []*Call) bool {
	return slices.ContainsFunc(calls, func(c *Call) bool { return c.Keys[0] != calls[0].Keys[0] })
}
