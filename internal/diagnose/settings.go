package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/keyhold-go/keyhold/internal/transport"
)

var errLeftOut = errors.New("both leave it out")

// settings is what a server tells of itself.
type settings struct {
	fields   map[string]string // of INFO
	replicas int               // online
	// The client is a cluster client in a wrapper.
	hiddenCluster bool
	// Why each command gave nothing.
	infoErr, waitErr, configErr error
}

func (p primary) readSettings(ctx context.Context) (*settings, error) {
	// A refused login, or a database that cannot be selected, fails every command.
	if err := transport.Ask(p.rdb, "ping").Err(); err != nil && (!transport.Declined(err) || !strings.Contains(strings.ToLower(err.Error()), "ping")) {
		return nil, err
	}
	s := &settings{fields: map[string]string{}}
	for _, section := range []string{"server", "memory", "cluster", "replication"} {
		var text string
		if text, s.infoErr = transport.Ask(p.rdb, "info", section).Text(); s.infoErr != nil && !transport.Declined(s.infoErr) {
			return nil, s.infoErr
		}
		s.replicas += transport.OnlineReplicas(text)
		for line := range strings.Lines(text) {
			if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
				s.fields[name] = value
			}
		}
	}
	s.hiddenCluster = s.fields["cluster_enabled"] == "1" && transport.HidesNodes(p.rdb)
	s.waitErr = transport.Ask(p.rdb, "wait", 0, 1).Err()
	if s.fields["maxmemory_policy"] == "" {
		var config map[string]string
		config, s.configErr = p.rdb.ConfigGet(ctx, "maxmemory*").Result()
		s.fields["maxmemory_policy"], s.fields["maxmemory"] = config["maxmemory-policy"], config["maxmemory"]
	}
	return s, nil
}

func (s *settings) number(field string) int64 {
	n, _ := strconv.ParseInt(s.fields[field], 10, 64) // 0 if the server leaves it out
	return n
}

// unknown is the assessment of what INFO should have told.
func (s *settings) unknown(what string) assessment {
	if s.infoErr != nil {
		return warning("allow INFO", "cannot tell %s, since the server refuses INFO: %v", what, s.infoErr)
	}
	return warning("ask the server's operator", "cannot tell %s, since INFO leaves it out", what)
}

func (s *settings) version() assessment {
	name, version := "Redis", s.fields["redis_version"]
	if valkey := s.fields["valkey_version"]; valkey != "" {
		name, version = "Valkey", valkey
	}
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return s.unknown("the version")
	}
	if major < 6 || major == 6 && minor < 2 {
		return unsafe("upgrade to Redis 6.2 or later", "%s %s lacks commands that locks need", name, version)
	}
	return fine("%s %s", name, version)
}

func (s *settings) role(readsFromReplicas bool) assessment {
	switch role := s.fields["role"]; {
	case role == "":
		return s.unknown("whether this is a primary")
	case role != "master":
		return unsafe("connect to the primary, and do not set ReplicaOnly", "the client talks to a replica")
	case readsFromReplicas:
		return fine("primary; the client reads from replicas, but locks never do")
	}
	return fine("primary")
}

func (s *settings) replicaAcks(acks int) assessment {
	counted := s.fields["connected_slaves"] != ""
	switch {
	case acks == 0 && counted && s.replicas == 0:
		return fine("turned off, and there are no online replicas")
	case acks == 0:
		return warning("drop WithReplicaAcks(0)", "turned off, so a failover can lose a lock")
	case s.hiddenCluster:
		return unsafe(transport.CureHiddenCluster, "not in force: %v", transport.ErrHiddenCluster)
	case acks > 0 && s.waitErr != nil:
		return unsafe("allow WAIT, or drop WithReplicaAcks", "every lock fails, since the server refuses WAIT: %v", s.waitErr)
	case acks > 0 && counted && acks > s.replicas:
		return unsafe("add replicas, or ask for fewer acknowledgements",
			"every lock fails, since it needs %d acknowledgements and online replicas number %d", acks, s.replicas)
	case acks > 0:
		return fine("in force: %d, as WithReplicaAcks asks", acks)
	case s.waitErr != nil && s.replicas > 0:
		return unsafe("allow WAIT, or accept that with WithReplicaAcks(0)",
			"not in force, so a failover can lose a lock: the server refuses WAIT: %v", s.waitErr)
	case s.waitErr != nil:
		return warning("allow WAIT if the server can fail over", "not in force: the server refuses WAIT: %v", s.waitErr)
	case !counted:
		v := s.unknown("how many replicas there are")
		return warning(v.Cure+", or give the number to WithReplicaAcks", "not in force: %s", v.Found)
	case s.replicas == 0 && s.number("connected_slaves") > 0:
		return warning("let the replicas finish their synchronization", "not in force: no replica is online yet")
	case s.replicas == 0:
		return fine("not needed: there are no replicas")
	}
	return fine("in force: %d of %d online replicas", transport.Majority(s.replicas), s.replicas)
}

func (s *settings) eviction() assessment {
	const cure = "set maxmemory-policy to noeviction, or keep locks on a server of their own"
	switch policy := s.fields["maxmemory_policy"]; {
	case policy == "":
		return warning("allow INFO, or make sure that maxmemory-policy is noeviction",
			"cannot tell whether held locks can be evicted, since neither INFO nor CONFIG shows the policy: %v",
			cmp.Or(s.infoErr, s.configErr, errLeftOut))
	case policy == "noeviction":
		return fine("maxmemory-policy is noeviction")
	case s.fields["maxmemory"] == "0":
		return warning(cure, "maxmemory-policy is %s, which will evict held locks once maxmemory is set", policy)
	default:
		return unsafe(cure, "maxmemory-policy is %s, which evicts held locks when memory is short", policy)
	}
}

func (s *settings) memory() assessment {
	const cure = "free memory or raise maxmemory"
	used, limit := s.number("used_memory")-s.number("mem_not_counted_for_evict"), s.number("maxmemory")
	switch {
	case s.fields["used_memory"] == "":
		return s.unknown("how much memory is left")
	case limit == 0:
		return fine("no maxmemory is set")
	case used >= limit:
		return unsafe(cure, "the server is full: %d of %d bytes are used", used, limit)
	case used > limit/10*9:
		return warning(cure, "the server is nearly full: %d of %d bytes are used", used, limit)
	}
	return fine("%d of %d bytes are used", used, limit)
}
