package engine

import (
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// idleClient never dials.
func idleClient(t *testing.T) *Client {
	rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	c, err := NewClient(rdb, Config{Config: transport.Config{Logger: zap.NewNop()}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		_ = rdb.Close()
	})
	return c
}

func TestTheLimitOnCallsIsTheOneInTheManual(t *testing.T) {
	c := idleClient(t)
	for i := range 500_000 {
		if err := c.Admit(); err != nil {
			t.Fatalf("call %d: %v", i+1, err)
		}
	}
	if err := c.Admit(); !errors.Is(err, errs.ErrUnavailable) || !strings.Contains(err.Error(), "limit of 500000 calls") {
		t.Errorf("one more got %v", err)
	}
	if c.Leave(); c.Admit() != nil {
		t.Error("a refused call kept its room")
	}
}
