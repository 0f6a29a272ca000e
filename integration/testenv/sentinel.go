package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// FailureTimeout is how long a primary must be silent before the sentinels or the
// cluster give up on it. It leaves room for a busy machine.
const FailureTimeout = 3 * time.Second

// MasterName is the name by which the sentinels know their primary.
const MasterName = "keyhold"

// Sentinel is a primary, two replicas and three sentinels with a quorum of two.
// It implements [Redundant]; having one shard, it ignores the keys given to it.
type Sentinel struct {
	data      []*Server
	sentinels []*Server
}

// StartSentinel returns when a failover could succeed. args go to each data server.
func (e *Env) StartSentinel(ctx context.Context, args ...string) (*Sentinel, error) {
	group, err := e.StartReplicated(ctx, ReplicaConfig{Replicas: 2, Args: args})
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]s 2
sentinel down-after-milliseconds %[1]s %[3]d
sentinel failover-timeout %[1]s %[3]d
sentinel parallel-syncs %[1]s 2
`, MasterName, group.Primary.portText(), FailureTimeout.Milliseconds())
	spec := serverSpec{
		args: func(port string) []string {
			return []string{"sentinel.conf", "--sentinel", "--bind", "127.0.0.1", "--port", port}
		},
		files: map[string][]byte{"sentinel.conf": []byte(config)},
	}
	sentinels, err := e.startAll(ctx, []serverSpec{spec, spec, spec})
	if err != nil {
		return nil, errors.Join(err, group.Close())
	}
	s := &Sentinel{data: group.Servers(), sentinels: sentinels}
	return finish(ctx, s, s.Heal)
}

// Sentinels returns the three sentinel processes.
func (s *Sentinel) Sentinels() []*Server { return slices.Clone(s.sentinels) }

// Options implements [Deployment].
func (s *Sentinel) Options() *redis.UniversalOptions {
	return &redis.UniversalOptions{MasterName: MasterName, Addrs: addrs(s.sentinels)}
}

// Servers implements [Deployment].
func (s *Sentinel) Servers() []*Server { return slices.Clone(s.data) }

// Close implements [Deployment].
func (s *Sentinel) Close() error { return closeAll(slices.Concat(s.sentinels, s.data)) }

// Primaries implements [Deployment].
func (s *Sentinel) Primaries(ctx context.Context) ([]*Server, error) {
	primary, err := s.PrimaryFor(ctx, "")
	if err != nil {
		return nil, err
	}
	return []*Server{primary}, nil
}

// PrimaryFor implements [Deployment]. It waits for the running sentinels to agree.
func (s *Sentinel) PrimaryFor(ctx context.Context, _ string) (*Server, error) {
	return s.awaitPrimary(ctx, nil)
}

// awaitPrimary waits for the sentinels to agree on a primary other than old.
func (s *Sentinel) awaitPrimary(ctx context.Context, old *Server) (primary *Server, err error) {
	err = await(ctx, "the sentinels to name a primary", func(ctx context.Context) error {
		if primary, err = s.agreedPrimary(ctx); err == nil && primary == old {
			return fmt.Errorf("it is still %s", old.Addr())
		}
		return err
	})
	return primary, err
}

func (s *Sentinel) agreedPrimary(ctx context.Context) (*Server, error) {
	var named []string
	for _, sentinel := range running(s.sentinels) {
		addr, err := sentinel.admin.Do(ctx, "sentinel", "get-master-addr-by-name", MasterName).StringSlice()
		if err != nil {
			return nil, err
		}
		named = append(named, net.JoinHostPort(addr[0], addr[1]))
	}
	if len(slices.Compact(slices.Clone(named))) != 1 {
		return nil, fmt.Errorf("the running sentinels name %v", named)
	}
	return serverAt(s.data, named[0])
}

// Failover implements [Redundant], as a careful operator would: it pauses writes
// until the replicas have them all and one has been promoted, then demotes the old
// primary and drops its clients. Writes stall for 1 to 3 s.
func (s *Sentinel) Failover(ctx context.Context, _ string) (err error) {
	old, err := s.awaitPrimary(ctx, nil)
	if err != nil {
		return err
	}
	if err := old.do(ctx, "client", "pause", patience.Milliseconds(), "write"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, old.do(context.WithoutCancel(ctx), "client", "unpause")) }()

	mark, err := old.position(ctx)
	if err != nil {
		return err
	}
	err = await(ctx, "the replicas to catch up", func(ctx context.Context) error {
		return reached(ctx, running(without(s.data, old)), mark)
	})
	if err != nil {
		return err
	}
	primary, err := s.replace(ctx, old)
	if err != nil {
		return err
	}
	return demote(ctx, old, primary)
}

// ForceFailover is a bare SENTINEL FAILOVER. The old primary goes on taking
// writes, which are then lost, until Heal or until the sentinels demote it some
// 10 s later. It returns when the sentinels agree on the new primary.
func (s *Sentinel) ForceFailover(ctx context.Context) error {
	old, err := s.awaitPrimary(ctx, nil)
	if err == nil {
		_, err = s.replace(ctx, old)
	}
	return err
}

func (s *Sentinel) replace(ctx context.Context, old *Server) (*Server, error) {
	// Asked again and again, because a sentinel may refuse or give up.
	err := await(ctx, "a sentinel to promote a replica", func(ctx context.Context) error {
		sentinels := running(s.sentinels)
		if len(sentinels) == 0 {
			return errors.New("no sentinel is running")
		}
		leader := &Sentinel{data: s.data, sentinels: sentinels[:1]}
		if primary, err := leader.agreedPrimary(ctx); err != nil || primary != old {
			return err
		}
		return errors.Join(errors.New("none is promoted yet"), sentinels[0].do(ctx, "sentinel", "failover", MasterName))
	})
	if err != nil {
		return nil, err
	}
	return s.awaitPrimary(ctx, old)
}

// demote does at once what the sentinels would do to a stray primary later.
func demote(ctx context.Context, stray, primary *Server) error {
	info, err := stray.Info(ctx, "replication")
	if err != nil || info["master_port"] == primary.portText() {
		return err
	}
	return errors.Join(
		stray.Follow(ctx, primary.Addr()),
		stray.do(ctx, "client", "kill", "type", "normal"),
		stray.do(ctx, "client", "kill", "type", "pubsub"),
	)
}

// CrashFailover implements [Redundant].
func (s *Sentinel) CrashFailover(ctx context.Context, _ string) error {
	old, err := s.awaitPrimary(ctx, nil)
	if err != nil {
		return err
	}
	if err := old.Kill(ctx); err != nil {
		return err
	}
	_, err = s.awaitPrimary(ctx, old)
	return err
}

// Heal implements [Redundant]. A primary that was killed and has not been replaced
// yet comes back empty and as the primary, and its replicas lose their data too.
func (s *Sentinel) Heal(ctx context.Context) error {
	if err := reviveAll(ctx, slices.Concat(s.data, s.sentinels)); err != nil {
		return err
	}
	// A failover may be under way, so each attempt asks for the primary afresh.
	return await(ctx, "the sentinels to be at full strength", func(ctx context.Context) error {
		primary, err := s.agreedPrimary(ctx)
		if err != nil {
			return err
		}
		if err := s.allHealthy(ctx, "masters", 1); err != nil {
			return err
		}
		replicas := without(s.data, primary)
		for _, replica := range replicas {
			if err := demote(ctx, replica, primary); err != nil {
				return err
			}
		}
		if err := errors.Join(s.allHealthy(ctx, "replicas", 2), s.allHealthy(ctx, "sentinels", 2)); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, FailureTimeout)
		defer cancel()
		return awaitReplication(ctx, primary, replicas)
	})
}

// allHealthy checks that every sentinel knows want servers of one kind, and has
// nothing against them.
func (s *Sentinel) allHealthy(ctx context.Context, kind string, want int) error {
	args := []any{"sentinel", kind}
	if kind != "masters" {
		args = append(args, MasterName)
	}
	for _, sentinel := range s.sentinels {
		cmd := redis.NewMapStringStringSliceCmd(ctx, args...)
		if err := sentinel.admin.Process(ctx, cmd); err != nil {
			return err
		}
		if len(cmd.Val()) != want {
			return fmt.Errorf("%s knows %d %s", sentinel.Addr(), len(cmd.Val()), kind)
		}
		for _, peer := range cmd.Val() {
			// A healthy server's only flag is its role.
			if strings.Contains(peer["flags"], ",") {
				return fmt.Errorf("%s sees %s as %s", sentinel.Addr(), peer["port"], peer["flags"])
			}
		}
	}
	return nil
}
