package sim

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// twoCalls has the arguments of a script that serves two calls.
var twoCalls = []any{"", "", "try", "a", "", "try", "b", ""}

func TestASlowServerRunsOneScriptAtATimeAndServesConnectionsInTurn(t *testing.T) {
	Run(t, func(t *testing.T, w *World) {
		service := w.NewService("redis", Config{})
		service.Primary().SetCallTime(50 * time.Millisecond)
		var clients sync.WaitGroup
		send := func(scripts int, want time.Duration) {
			_, link := service.NewClient("a")
			pipe := link.Redis().Pipeline()
			pipe.Ping(t.Context()) // so that it has a connection
			if _, err := pipe.Exec(t.Context()); err != nil {
				t.Fatal(err)
			}
			clients.Go(func() {
				time.Sleep(time.Second)
				for range scripts {
					pipe.Eval(t.Context(), "return 1", []string{"a", "b"}, twoCalls...)
				}
				_, err := pipe.Exec(t.Context())
				if got := (w.Now() - time.Second).Round(50 * time.Millisecond); err != nil || got != want {
					t.Errorf("%d scripts were answered after %v, with error %v; want %v", scripts, got, err, want)
				}
			})
		}
		send(5, 700*time.Millisecond)
		send(2, 400*time.Millisecond)
		clients.Wait()
	})
}

// The second world would get the first one's timer, if that were still about.
func TestAFullPoolMakesCallersWaitInOneWorldAfterAnother(t *testing.T) {
	for range 2 {
		Run(t, func(t *testing.T, w *World) {
			_, link := w.NewService("redis", Config{}).NewClientWith("a", func(o *redis.Options) { o.PoolSize = 2 })
			go link.FillPool(2 * time.Second)
			time.Sleep(time.Second)
			err := link.Redis().Get(t.Context(), "a").Err()
			if at := w.Now().Round(10 * time.Millisecond); !errors.Is(err, redis.Nil) || at != 2*time.Second {
				t.Errorf("GET returned %v at %v", err, at)
			}
		})
	}
}
