package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestTheTotalNeverChanges(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		d, err := trade(ctx, env)
		if d.made == 0 || len(d.audits) != tellers+1 {
			t.Errorf("made %d transfers and %d audits", d.made, len(d.audits))
		}
		for _, sum := range d.audits {
			if sum != total {
				t.Errorf("an audit found %d, want %d", sum, total)
			}
		}
		return err
	})
}
