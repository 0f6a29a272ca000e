package engine

import (
	"context"

	"github.com/keyhold-go/keyhold/internal/transport"
)

// Inspect returns the script's description of the lock, which docs/protocol.md lays out.
func (l *Lock) Inspect(ctx context.Context) (transport.Result, error) {
	if l.Err != nil {
		return transport.Result{}, l.Err
	}
	return l.Client.Do(ctx, new(l.keys()).call(operation{verb: "inspect", need: l.Need}, "", nil))
}
