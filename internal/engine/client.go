package engine

import (
	"encoding/binary"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold/internal/alarm"
	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/poll"
	"github.com/keyhold-go/keyhold/internal/retry"
	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
	"github.com/keyhold-go/keyhold/watchdog"
)

// Config is a client's settings. NewClient fills in Hub, Retry, Guard and Replaced.
type Config struct {
	transport.Config
	Label string
}

// A Client is the engine's state for one keyhold client.
type Client struct {
	Config
	Redis     redis.UniversalClient
	Transport *transport.Transport
	Watchdog  watchdog.Watchdog
	Rooms     *poll.Rooms // of the waiters that have no request: redlocks' and latches'
	MaxCalls  int64       // that may be under way; it must not change once the client is in use

	id        string
	calls     atomic.Int64 // the callers that were admitted, and the unfinished releases
	errands   errands
	pace      *poll.Pace
	clock     *alarm.Clock
	closeOnce sync.Once
	closing   chan struct{} // closed when Close begins
	drained   chan struct{} // has a value once Close has nothing left to wait for

	mu         sync.Mutex // guards the fields below, and every lock's state, request, waiter and Token
	posts      []post     // to deliver once mu is released
	state      clientState
	serial     uint64 // of the newest token
	locks      map[lockID]*lockState
	requests   map[uint64]*request // by serial, until nothing of them is left in Redis
	guests     map[*guest]uint64   // with the order in which they came
	unfinished int                 // releases and guests, and 1 for the client until it closes
	inbox      inbox
	heartbeat  heartbeat
	// Grant messages for serials up to this one must be confirmed by a poll, because
	// their sender may have failed over since.
	confirmUpTo uint64
}

// NewClient does no I/O.
func NewClient(rdb redis.UniversalClient, cfg Config) (_ *Client, err error) {
	id, clock := uuid.New(), new(alarm.Clock)
	var warned sync.Once
	cfg.Hub = pubsub.New(rdb, func(err error) {
		warned.Do(func() {
			cfg.Logger.Warn("keyhold: the server refuses a subscription, so waiters poll; allow SUBSCRIBE and the channel", zap.Error(err))
		})
	})
	c := &Client{
		Config: cfg, Redis: rdb, MaxCalls: maxCalls, pace: poll.NewPace(clock),
		id: id.String(), clock: clock, closing: make(chan struct{}), drained: make(chan struct{}, 1), unfinished: 1,
		locks: map[lockID]*lockState{}, requests: map[uint64]*request{}, guests: map[*guest]uint64{},
	}
	c.Retry, c.Guard = retry.New(cfg.TTL, binary.BigEndian.Uint64(id[:])), (*guard)(c)
	c.Replaced, c.Rooms = c.serverReplaced, poll.NewRooms(c.pace)
	c.Transport, err = transport.New(rdb, c.Config.Config)
	return c, err
}

// ID returns the client's UUID.
func (c *Client) ID() string { return c.id }

// SameRedis reports whether two clients were made from one Redis client.
func (c *Client) SameRedis(other *Client) bool {
	return c == other || reflect.ValueOf(c.Redis).Comparable() && c.Redis == other.Redis
}

// Key returns the key of whatever is called name, or why it cannot be used. The
// client may be nil, which is such a reason.
func (c *Client) Key(name string) (string, error) {
	if c == nil {
		return "", errs.Invalid("the client is nil")
	}
	if err := keys.ValidateName(name); err != nil {
		return "", errs.Invalid("%v", err)
	}
	key := string(c.Space) + name
	if keys.IsHelper(key) {
		return "", errs.Invalid("the name is that of a key which keyhold keeps for another lock")
	}
	return key, nil
}

// NewOwner returns an owner for a [Token], which never queues.
func (c *Client) NewOwner() string {
	c.mu.Lock()
	defer c.unlock()
	return c.newOwner(0)
}

// newOwner returns "<client>:<series>.<serial>@<label>", with the next serial.
func (c *Client) newOwner(series uint64) string {
	c.serial++
	var buffer [128]byte
	text := append(append(buffer[:0], c.id...), ':')
	text = append(strconv.AppendUint(text, series, 10), '.')
	text = append(strconv.AppendUint(text, c.serial, 10), '@')
	return string(append(text, c.Label...))
}

// parseOwner undoes newOwner, and fails on what another client made.
func (c *Client) parseOwner(owner string) (series, serial uint64, ok bool) {
	token, ours := strings.CutPrefix(owner, c.id)
	token, _, _ = strings.Cut(strings.TrimPrefix(token, ":"), "@")
	seriesText, serialText, _ := strings.Cut(token, ".")
	series, seriesErr := strconv.ParseUint(seriesText, 10, 64)
	serial, serialErr := strconv.ParseUint(serialText, 10, 64)
	return series, serial, ours && seriesErr == nil && serialErr == nil
}
