// Package stage is the set-up that the examples share: a Redis to run on, service
// instances connected to it, and the removal of what they wrote.
package stage

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/embedded"
)

// patience bounds a run, so that one that cannot finish fails and does not hang.
const patience = 2 * time.Minute

// A Program is an example. It returns an error if its invariant broke.
type Program func(ctx context.Context, env *Env, out io.Writer) error

// Main runs program on the Redis that the command line names, and exits with
// status 1 if it fails.
func Main(name string, program Program) {
	redisURL := flag.String("redis", "", "`URL` of one Redis server, such as redis://127.0.0.1:6379 (default: an embedded server)")
	if flag.Parse(); flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "%s: unexpected argument; name a server with -redis URL\n", name)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := Run(ctx, name, *redisURL, os.Stdout, program)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// Run runs program on the server at redisURL, or on an embedded one if that is
// empty, and then removes every key of the run.
func Run(ctx context.Context, name, redisURL string, out io.Writer, program Program) (err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	env := &Env{prefix: "example:" + name + ":" + rand.Text()[:8] + ":"}
	where := "Redis"
	if redisURL == "" {
		server, err := embedded.Start()
		if err != nil {
			return err
		}
		defer server.Close()
		redisURL, where = "redis://"+server.Addr(), "the embedded server"
		env.Embedded, env.options = true, []keyhold.ClientOption{keyhold.WithReplicaAcks(0)}
	}
	if env.redis, err = redis.ParseURL(redisURL); err != nil {
		if bad, ok := errors.AsType[*url.Error](err); ok {
			err = bad.Err // without the URL, which may hold a password
		}
		return fmt.Errorf("-redis takes a URL such as redis://127.0.0.1:6379: %w", err)
	}
	env.Redis = env.connect()
	defer env.Redis.Close()
	if err := env.Redis.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("cannot use Redis at %s: %w", env.redis.Addr, err)
	}
	fmt.Fprintf(out, "Running on %s at %s.\n", where, env.redis.Addr)
	defer func() { err = errors.Join(err, env.cleanUp()) }()
	return program(ctx, env, out)
}

// An Env is one run's share of a Redis: the keys under a prefix of its own.
type Env struct {
	// Redis is for setting the scene and checking the outcome.
	Redis *redis.Client
	// Embedded says that the server is the embedded one.
	Embedded bool

	redis     *redis.Options
	prefix    string
	options   []keyhold.ClientOption
	instances []Instance
}

// An Instance stands for one process of a service.
type Instance struct {
	Name    string
	Redis   *redis.Client
	Keyhold *keyhold.Client
}

// Crash stops the instance as the death of its process would: it renews nothing
// more, and releases nothing.
func (in Instance) Crash() {
	_ = in.Redis.Close() // it fails only if it is closed already
	_ = in.Keyhold.Close()
}

// Key returns the run's key for name. Lock names get the same prefix from their Client.
func (e *Env) Key(name string) string { return e.prefix + name }

// Instances starts n instances, each with its own connections and Client, until
// the run ends. Only one goroutine may call it at a time.
func (e *Env) Instances(n int, opts ...keyhold.ClientOption) ([]Instance, error) {
	first := len(e.instances)
	for i := range n {
		name, rdb := fmt.Sprintf("instance-%d", first+i+1), e.connect()
		own := []keyhold.ClientOption{keyhold.WithPrefix(e.prefix), keyhold.WithLabel(name)}
		kh, err := keyhold.New(rdb, slices.Concat(own, e.options, opts)...)
		if err != nil {
			return nil, errors.Join(err, rdb.Close())
		}
		e.instances = append(e.instances, Instance{Name: name, Redis: rdb, Keyhold: kh})
	}
	return slices.Clone(e.instances[first:]), nil
}

func (e *Env) connect() *redis.Client {
	options := *e.redis
	options.PoolTimeout = patience // a thousand goroutines share each pool
	return redis.NewClient(&options)
}

func (e *Env) cleanUp() error {
	var errs []error
	for _, in := range e.instances {
		_ = in.Keyhold.Close()
		_ = in.Redis.Close() // it may have crashed
	}
	ctx := context.Background() // an interrupted run cleans up too
	scan := e.Redis.Scan(ctx, 0, e.prefix+"*", 1000).Iterator()
	var keys []string
	//nolint:staticcheck // The oldest supported go-redis has no Vals.
	for scan.Next(ctx) {
		keys = append(keys, scan.Val())
	}
	for some := range slices.Chunk(keys, 1000) {
		errs = append(errs, e.Redis.Del(ctx, some...).Err())
	}
	if err := errors.Join(append(errs, scan.Err())...); err != nil {
		return fmt.Errorf("removing the keys under %s: %w", e.prefix, err)
	}
	return nil
}
