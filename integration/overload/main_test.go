package overload

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/ratelimit"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report every injected fault
	rig.Overlap(8)
	os.Exit(rig.FailOnLeaks(testenv.Main(m)))
}

// shortTTL is soon over, and leaves a busy machine two seconds for each renewal.
const shortTTL = 3 * time.Second

// roomy is a limit that no test reaches.
var roomy = ratelimit.Window(1_000_000, time.Minute)

// refusedRequests sends requests through the limiter's middleware, one after
// another, and counts those that do not reach the handler.
func refusedRequests(c *keyhold.Client, requests int) (refused int) {
	handler := ratelimit.Middleware(c, rig.Name(), roomy)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range requests {
		response := httptest.NewRecorder()
		if handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil)); response.Code != http.StatusOK {
			refused++
		}
	}
	return refused
}

// A tripHook is a user's go-redis hook. It is called with the commands of each round trip.
type tripHook func(trip []redis.Cmder)

func (tripHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h tripHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h([]redis.Cmder{cmd})
		return next(ctx, cmd)
	}
}

func (h tripHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h(cmds)
		return next(ctx, cmds)
	}
}

// mentions reports whether an argument of one of the commands contains text.
func mentions(trip []redis.Cmder, text string) bool {
	return slices.ContainsFunc(trip, func(cmd redis.Cmder) bool { return strings.Contains(fmt.Sprint(cmd.Args()), text) })
}
