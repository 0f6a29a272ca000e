// Package goredis_test checks, on real servers, the promise of go-redis that sets
// its oldest supported version. The transport marks every command NoRetry, and
// could not tell whether a call had run if go-redis sent it again.
package goredis_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

type marked struct {
	*redis.Cmd
	noRetry bool
}

func (m marked) NoRetry() bool { return m.noRetry }

func TestACommandWhoseReplyIsLostIsSentAgainUnlessMarked(t *testing.T) {
	for _, topology := range testenv.Topologies() {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			d := testenv.Shared(t, topology)
			for _, pipelined := range []bool{false, true} {
				// The unmarked command shows that the fault is one that go-redis retries.
				for noRetry, want := range map[bool]int{false: 2, true: 1} {
					t.Run(fmt.Sprintf("pipelined %t, NoRetry %t", pipelined, noRetry), func(t *testing.T) {
						if runs, err := loseFirstReply(t, d, pipelined, noRetry); runs != want || (err != nil) != noRetry {
							t.Fatalf("it ran %d times and returned %v, want %d runs", runs, err, want)
						}
					})
				}
			}
		})
	}
}

// loseFirstReply sends an INCR, and returns how often Redis ran it and what the sender was told.
func loseFirstReply(t *testing.T, d testenv.Deployment, pipelined, noRetry bool) (runs int, told error) {
	ctx, key := t.Context(), rig.Name()
	rdb, proxy := testenv.ProxiedClient(t, d)
	proxy.Once(faultproxy.Named("incr"), faultproxy.CutBeforeReply())
	incr := marked{redis.NewCmd(ctx, "incr", key), noRetry}
	if pipelined {
		_, told = rdb.Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Process(ctx, incr) })
	} else {
		told = rdb.Process(ctx, incr)
	}
	runs, err := rdb.Get(ctx, key).Int()
	rig.Is(t, err, nil)
	return runs, told
}
