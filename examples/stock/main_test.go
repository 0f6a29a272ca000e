package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestEachWaySellsTheStockOnce(t *testing.T) {
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) {
			stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
				s, err := sell(ctx, env, w.take)
				if s.sold != units || s.left != 0 || s.contradicted != 0 {
					t.Errorf("got %+v, want %d sold and nothing else", s, units)
				}
				return err
			})
		})
	}
}
