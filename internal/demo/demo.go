// Package demo gives the Example functions a Redis to run on.
package demo

import (
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/embedded"
)

// Redis stands for redis.NewClient. It panics if no server can be started.
func Redis() (rdb *redis.Client, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		panic(err)
	}
	rdb = redis.NewClient(&redis.Options{Addr: server.Addr()})
	return rdb, func() {
		_ = rdb.Close()
		server.Close()
	}
}

// Client stands for keyhold.New, on a server of its own.
func Client(opts ...keyhold.ClientOption) (kh *keyhold.Client, stop func()) {
	rdb, stopRedis := Redis()
	kh, err := keyhold.New(rdb, opts...)
	if err != nil {
		panic(err)
	}
	return kh, func() {
		_ = kh.Close()
		stopRedis()
	}
}
