package main

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/examples/internal/stagetest"
)

func TestEveryLateWriteIsRefused(t *testing.T) {
	stagetest.Run(t, func(ctx context.Context, env *stage.Env) error {
		started, err := env.Instances(2)
		if err != nil {
			return err
		}
		err = stage.Crowd(ctx, 8, func(ctx context.Context, i int) error {
			slow, quick := started[i%2], started[1-i%2]
			r, err := overtake(ctx, env, slow, quick, "document-"+strconv.Itoa(i))
			if r.text != quick.Name || r.next.fence <= r.stalled.fence {
				t.Errorf("got %+v, want the text of %s and a higher fence", r, quick.Name)
			}
			if !errors.Is(r.stalled.err, errFenced) || !errors.Is(r.stalled.err, keyhold.ErrLost) {
				t.Errorf("the late write got %v, want a refusal and a loss", r.stalled.err)
			}
			return err
		})
		return err
	})
}
