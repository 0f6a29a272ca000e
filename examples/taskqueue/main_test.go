package main

import (
	"context"
	"slices"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestACrashLosesNoTask(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		l, err := drain(ctx, env)
		if len(l.done) != tasks || l.peak > permits {
			t.Errorf("did %d of %d tasks, up to %d at once on %d permits", len(l.done), tasks, l.peak, permits)
		}
		if l.crashed == "" || !slices.Contains(l.requeued, fatal) {
			t.Errorf("%q crashed, and %v were requeued", l.crashed, l.requeued)
		}
		return err
	})
}
