package service

import (
	"context"
	"testing"

	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestTheLibraryTakesALock(t *testing.T) {
	mu := rlock.New(keyholdtest.New(t), "order:42")
	err := mu.Do(t.Context(), func(ctx context.Context) error { return mu.Held(ctx).Err() })
	if err != nil {
		t.Fatal(err)
	}
}
