package main

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestDoubleClicksMakeOneOrderAndAFloodIsLimited(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		got, err := shop(ctx, env)
		if got != expected {
			t.Errorf("got %+v, want %+v", got, expected)
		}
		return err
	})
}
