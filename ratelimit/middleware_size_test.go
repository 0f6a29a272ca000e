package ratelimit_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/ratelimit"
)

// A service may have one for each route or tenant.
func TestAMiddlewareIsCheapToMake(t *testing.T) {
	const made = 100
	c := keyholdtest.New(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range made {
		ratelimit.Middleware(c, "rate:login", ratelimit.GCRA(10, time.Hour, 2))
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / made; each > 16<<10 {
		t.Errorf("each takes %d bytes", each)
	}
}
