package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestEachTickRunsOnce(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		runners, err := schedule(ctx, env)
		for tick, names := range runners {
			if len(names) != 1 {
				t.Errorf("tick %d ran on %v", tick+1, names)
			}
		}
		return err
	})
}
