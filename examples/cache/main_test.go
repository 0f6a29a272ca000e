package main

import (
	"context"
	"errors"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestMissesLoadOnceAndNoReadIsTorn(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		s, err := newSite(env)
		if err != nil {
			return err
		}
		if err := rushTogether(ctx, s); err != nil {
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

// rushTogether has several readers queue before any enters, so that they all miss. A
// first reader that was alone would fill the cache for the rest. The embedded server is
// too slow to queue the whole stampede, so integration/jobs runs that on a real one.
func rushTogether(ctx context.Context, s *site) error {
	lock := s.caches[0].lock()
	gate, err := lock.Write().Lock(ctx)
	if err != nil {
		return err
	}
	rushed := make(chan error, 1)
	go func() { rushed <- stage.Crowd(ctx, stampede/10, s.visit) }()
	for state := (keyhold.State{}); err == nil && len(state.Waiters) < 2; {
		state, err = lock.Inspect(ctx)
	}
	return errors.Join(err, gate.Unlock(), <-rushed)
}
