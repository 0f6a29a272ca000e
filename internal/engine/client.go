package engine

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
	"github.com/keyhold-go/keyhold/watchdog"
)

// Patience is how long Unlock and Close wait for Redis. It leaves room within
// the five seconds that they promise.
const Patience = 4500 * time.Millisecond

// Config is a client's settings.
type Config struct {
	transport.Config
	Label string
}

// A Client is the engine's state for one keyhold client.
type Client struct {
	Config
	Redis     redis.UniversalClient
	Transport *transport.Transport
	Hub       *pubsub.Hub
	Watchdog  watchdog.Watchdog

	id       string
	born     time.Time
	life     context.Context // ends when Close begins
	endLife  context.CancelFunc
	closing  sync.Once
	deafness sync.Once // logs a refused subscription

	mu       sync.Mutex // guards the fields below, and every line, party, claim, Token and Ticket
	later    []func()   // to run once mu is released
	posts    *[]post    // likewise, to deliver
	closed   bool
	serial   uint64
	lines    map[lineKey]*line
	claims   map[uint64]*claim // by serial, until nothing of them is left in Redis
	guests   map[Guest]struct{}
	releases int           // under way
	drained  chan struct{} // closed by the last release, if Close waits for it
	inbox    inbox
}

// NewClient does no I/O.
func NewClient(rdb redis.UniversalClient, cfg Config) (*Client, error) {
	t, err := transport.New(rdb, cfg.Config)
	if err != nil {
		return nil, Invalid(err.Error())
	}
	c := &Client{
		Config: cfg, Redis: rdb, Transport: t, id: uuid.NewString(), born: time.Now(),
		lines: map[lineKey]*line{}, claims: map[uint64]*claim{}, guests: map[Guest]struct{}{},
	}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.Hub = pubsub.New(rdb, func(err error) {
		c.deafness.Do(func() {
			c.Logger.Warn("keyhold: the server refuses a subscription, so waiters poll; allow SUBSCRIBE and the channel", zap.Error(err))
		})
	})
	return c, nil
}

// ID returns the client's UUID.
func (c *Client) ID() string { return c.id }

// SameRedis reports whether two clients were made from one Redis client.
func (c *Client) SameRedis(other *Client) bool {
	return c == other || reflect.ValueOf(c.Redis).Comparable() && c.Redis == other.Redis
}

// Closing is closed when Close begins.
func (c *Client) Closing() <-chan struct{} { return c.life.Done() }

// age is the time in a form a third the size of a time.Time.
func (c *Client) age() time.Duration { return time.Since(c.born) }

// mint returns "<client>:<line>.<serial>@<label>". Line 0 never queues.
func (c *Client) mint(line uint64) (owner string, serial uint64) {
	c.serial++
	var buffer [128]byte
	text := append(append(buffer[:0], c.id...), ':')
	text = append(strconv.AppendUint(text, line, 10), '.')
	text = append(strconv.AppendUint(text, c.serial, 10), '@')
	return string(append(text, c.Label...)), c.serial
}

// Mint returns a fresh owner for a [Token].
func (c *Client) Mint() string {
	c.mu.Lock()
	defer c.unlock()
	owner, _ := c.mint(0)
	return owner
}

// A Guest is a wait or a hold that the engine does not drive.
type Guest interface {
	// Closed is called by Close, with no mutex held.
	Closed()
}

// Attach has Close tell g, and reports false if it is too late for that.
func (c *Client) Attach(g Guest) bool {
	c.mu.Lock()
	defer c.unlock()
	if !c.closed {
		c.guests[g] = struct{}{}
	}
	return !c.closed
}

// Detach undoes Attach.
func (c *Client) Detach(g Guest) {
	c.mu.Lock()
	defer c.unlock()
	delete(c.guests, g)
}

// Close fails the waiters, ends the holds without freeing them, and waits for
// the releases that are under way.
func (c *Client) Close() {
	c.closing.Do(func() {
		deadline := time.Now().Add(Patience)
		var told sync.WaitGroup
		for _, guest := range c.endAll() {
			told.Go(guest.Closed)
		}
		told.Wait()
		c.Hub.Close()
		select {
		case <-c.drain():
		case <-time.After(time.Until(deadline)):
		}
		c.mu.Lock()
		c.drained = nil
		c.unlock()
		c.Transport.Close()
	})
}

// endAll returns the guests, which may be waiting for an outcome that it posts.
func (c *Client) endAll() []Guest {
	c.mu.Lock()
	defer c.unlock()
	c.closed, c.drained = true, make(chan struct{})
	c.endLife()
	for _, k := range slices.Collect(maps.Values(c.claims)) {
		if k.party.claim == k {
			k.party.close()
		}
	}
	c.inbox.close()
	return slices.Collect(maps.Keys(c.guests))
}

func (c *Client) drain() <-chan struct{} {
	c.mu.Lock()
	defer c.unlock()
	c.drained = make(chan struct{})
	if c.releases == 0 {
		close(c.drained)
	}
	return c.drained
}

// finished reports whether Close has given up on Redis, so that nothing is retried.
func (c *Client) finished() bool { return c.closed && c.drained == nil }

func (c *Client) releaseEnded() {
	if c.releases--; c.releases > 0 || c.drained == nil {
		return
	}
	select {
	case <-c.drained:
	default:
		close(c.drained)
	}
}
