// Package stagetest runs the examples' tests on the embedded server.
package stagetest

import (
	"context"
	"io"
	"testing"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
)

// Run calls body with an Env of its own, and fails the test if body returns an error.
func Run(t *testing.T, body func(ctx context.Context, env *stage.Env) error) {
	t.Helper()
	err := stage.Run(t.Context(), "test", "", io.Discard, func(ctx context.Context, env *stage.Env, _ io.Writer) error {
		return body(ctx, env)
	})
	if err != nil {
		t.Fatal(err)
	}
}
