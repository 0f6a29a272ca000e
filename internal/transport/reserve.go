package transport

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/keyhold-go/keyhold/internal/health"
)

const (
	// reserveSize is more than the groups that a node can have in flight.
	reserveSize = 128
	// reserveLinger is how long the reserve's connections outlast their last use.
	reserveLinger = 30 * time.Second
	// trialEvery is the pause after a trial that failed.
	trialEvery = time.Second
	// trialTimeout allows for two handshakes on a far link.
	trialTimeout = 5 * time.Second
)

// A reserve is a second client of the application's server, for when its pool is full.
type reserve struct {
	t   *Transport
	app *redis.Client

	mu              sync.Mutex    // guards the fields below
	client          *redis.Client // nil until it is needed
	trial           chan struct{} // closed when the trial that is under way has ended
	proven          bool
	users           int // a trial is one
	usedAt, triedAt time.Time
	linger          *time.Timer
}

// borrow returns nil unless the reserve has passed its trial. It waits for that if the
// caller has no other way. Unless it returns nil, giveBack must follow.
func (r *reserve) borrow(wait bool) *redis.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client == nil {
		r.client, r.proven, r.linger = r.dial(), false, time.AfterFunc(reserveLinger, r.closeIfIdle)
	}
	if !r.proven && r.trial == nil && time.Since(r.triedAt) >= trialEvery {
		r.trial, r.users = make(chan struct{}), r.users+1
		go r.try(r.client)
	}
	if r.users++; wait && r.trial != nil {
		trial := r.trial
		r.mu.Unlock()
		<-trial
		r.mu.Lock()
	}
	if r.proven {
		return r.client
	}
	r.leave()
	return nil
}

func (r *reserve) giveBack() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leave()
}

// leave needs the mutex.
func (r *reserve) leave() {
	if r.users, r.usedAt = r.users-1, time.Now(); r.users == 0 && r.t.closed.Load() {
		r.close()
	}
}

func (r *reserve) dial() *redis.Client {
	options := optionsLike(r.app)
	options.PoolSize, options.MaxActiveConns, options.MaxIdleConns, options.MaxConcurrentDials = reserveSize, 0, 0, 0
	if r.t.reach == health.Failover {
		// At a failover go-redis closes only its own connections. A new one asks the Sentinels.
		options.ConnMaxLifetime, options.ConnMaxLifetimeJitter = time.Second+min(8*r.t.Latency(), 2*time.Second), 0
	}
	return redis.NewClient(options)
}

// try shows that the reserve leads to the application's server. A hook may be what dials
// for the application, and go-redis lends that to no other client. A subscription goes
// through the hook and needs no room in the pool, so it can listen for the reserve.
func (r *reserve) try(client *redis.Client) {
	channel := r.t.Space.Channel("client", uuid.NewString())
	ctx, cancel := context.WithTimeout(context.Background(), trialTimeout)
	defer cancel()
	listener := r.app.Subscribe(ctx, channel)
	_, err := listener.ReceiveTimeout(ctx, trialTimeout)
	if err == nil {
		err = client.Publish(ctx, channel, "").Err()
	}
	if err == nil {
		_, err = listener.ReceiveTimeout(ctx, trialTimeout)
	}
	_ = listener.Close() // it has served

	r.mu.Lock()
	defer r.mu.Unlock()
	if close(r.trial); err != nil {
		r.triedAt = time.Now()
	}
	r.trial, r.proven = nil, err == nil
	r.leave()
}

// visit calls f with the reserve, if there is one.
func (r *reserve) visit(f func(*redis.Client)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.client != nil {
		f(r.client)
	}
}

func (r *reserve) closeIfIdle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.client == nil:
	case r.users == 0 && (r.t.closed.Load() || time.Since(r.usedAt) >= reserveLinger):
		r.close()
	default:
		r.linger.Reset(reserveLinger)
	}
}

// close needs the mutex.
func (r *reserve) close() {
	r.linger.Stop()
	_ = r.client.Close() // nothing is on it
	r.client = nil
}

// optionsLike returns options for a second client, which dials only when it is used.
func optionsLike(client *redis.Client) *redis.Options {
	options := *client.Options()
	// It shares none of the client's caches and notifications, which may begin with a DNS lookup.
	options.MinIdleConns, options.Protocol, options.PushNotificationProcessor = 0, 2, nil
	options.MaintNotificationsConfig = noNotifications()
	// go-redis has turned "none" from -1 into 0 and "set no deadline" from -2 into -1, and will again.
	for _, timeout := range []*time.Duration{&options.ReadTimeout, &options.WriteTimeout} {
		if *timeout <= 0 {
			*timeout--
		}
	}
	return &options
}

func noNotifications() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

// withHooks returns a sender on the reserve that runs the application's hooks. A Conn has
// those, and takes no connection since the last one diverts.
func (r *reserve) withHooks(client *redis.Client) sender {
	hooked := r.app.Conn()
	hooked.AddHook(divert{r, client})
	return hooked
}

// divert is a [redis.Hook] that sends commands to the reserve.
type divert struct {
	*reserve
	to *redis.Client
}

func (divert) DialHook(next redis.DialHook) redis.DialHook { return next }

func (d divert) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return d.doubtAfter(d.to.Process(ctx, cmd)) }
}

func (d divert) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		return d.doubtAfter(exec(ctx, d.to, commands))
	}
}

// doubtAfter has the reserve tried again if Redis did not answer. It may be that no new
// connection can be made, while the application's old ones work.
func (r *reserve) doubtAfter(err error) error {
	if err != nil && !answered(err) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.proven = false
	}
	return err
}
