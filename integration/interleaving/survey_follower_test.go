package interleaving_test

import (
	"context"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
)

// infoElsewhere has another server answer INFO, as a proxy that splits reads from writes may.
type infoElsewhere struct{ server *redis.Client }

func (infoElsewhere) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (infoElsewhere) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h infoElsewhere) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if cmd.Name() == "info" {
				cmd.SetErr(h.server.Process(ctx, cmd))
			}
		}
		return err
	}
}

func TestReplicaThatAnswersInfoVouchesForNothing(t *testing.T) {
	t.Parallel()
	ctx, name := t.Context(), rig.Name()
	pair := testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1})
	rdb := testenv.Client(t, pair.Primary)
	rdb.AddHook(infoElsewhere{pair.Replicas[0].Admin()})

	err := rig.Receive(t, "the refusal", rig.Go(ctx, rlock.New(rig.On(t, rdb), name))).Err
	rig.Is(t, err, keyhold.ErrUnavailable)
	if !strings.Contains(err.Error(), "WithReplicaAcks") {
		t.Errorf("the error names no cure: %v", err)
	}
	cured := rig.On(t, rdb, keyhold.WithReplicaAcks(1))
	rig.Is(t, rig.Lock(ctx, t, rlock.New(cured, name)).Unlock(), nil)
}
