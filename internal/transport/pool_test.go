package transport

import (
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// A client's first handshake writes to its options. It takes -race to see this fail.
func TestTheReserveMayBeMadeWhileTheApplicationFirstConnects(t *testing.T) {
	server := miniredis.RunT(t)
	for range 50 {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
		pool, pinged := newTransport(t, rdb, 0).only.pool, make(chan error, 1)
		go func() { pinged <- rdb.Ping(t.Context()).Err() }()
		for len(pinged) == 0 {
			_ = pool.reserve.dial().Close()
		}
		if err := <-pinged; err != nil {
			t.Fatal(err)
		}
		_ = rdb.Close()
	}
}
