// Package peer is one process of a service, driven over net/rpc. The suite builds
// it against the first release too, so it uses only the API that release had.
package peer

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
)

// Config says how a Peer connects.
type Config struct {
	Label, Prefix string
	// Deployments has the addresses of each. A redlock uses them all, and
	// everything else the first.
	Deployments [][]string
}

// A Peer has the methods that the suite calls.
type Peer struct {
	Config
	ctx     context.Context // ends when the Peer stops
	rdb     redis.UniversalClient
	clients []*keyhold.Client
	unlocks sync.Map // the func() error that ends each Grant, by its Owner
}

// Serve answers calls until conn ends.
func Serve(conn io.ReadWriteCloser, config Config) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	p := &Peer{Config: config, ctx: ctx}
	for i, addrs := range config.Deployments {
		rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
		defer rdb.Close()
		client, err := keyhold.New(rdb, keyhold.WithLabel(config.Label), keyhold.WithPrefix(config.Prefix))
		if err != nil {
			return errors.Join(err, conn.Close())
		}
		defer client.Close()
		if p.clients = append(p.clients, client); i == 0 {
			p.rdb = rdb
		}
	}
	server := rpc.NewServer()
	if err := server.Register(p); err != nil {
		return errors.Join(err, conn.Close())
	}
	server.ServeConn(stopAtEnd{conn, stop})
	return nil
}

// stopAtEnd ends the calls that still wait when the suite hangs up, since
// ServeConn does not return before they do.
type stopAtEnd struct {
	io.ReadWriteCloser
	stop func()
}

func (c stopAtEnd) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if err != nil {
		c.stop()
	}
	return n, err
}
