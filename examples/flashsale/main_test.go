package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestLockedSaleSellsExactlyTheStock(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		s, err := sell(ctx, env, buyLocked)
		if s.sold != stock || s.left != 0 {
			t.Errorf("sold %d and left %d, want %d and 0", s.sold, s.left, stock)
		}
		return err
	})
}

func TestUnlockedSaleOversells(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		s, err := sell(ctx, env, buy)
		if s.oversold() == 0 {
			t.Errorf("sold %d of %d, so the example shows no race", s.sold, stock)
		}
		return err
	})
}
