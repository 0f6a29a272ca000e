package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestMissesLoadOnceAndNoReadIsTorn(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		s, err := newSite(env)
		if err != nil {
			return err
		}
		if err := s.rush(ctx); err != nil {
			return err
		}
		if misses, loads := s.misses.Load(), s.loads.Load(); misses < 2 || loads != 1 {
			t.Errorf("%d misses caused %d loads, want many and one", misses, loads)
		}
		err = s.churn(ctx)
		if torn, loads := s.torn.Load(), s.loads.Load(); torn != 0 || loads != 1+refreshes {
			t.Errorf("%d torn reads and %d loads, want none and %d", torn, loads, 1+refreshes)
		}
		return err
	})
}
