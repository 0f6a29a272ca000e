package embedded

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"
)

// newID returns 40 hexadecimal digits, as Redis names a run or a history.
func newID() string {
	var id [20]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%x", id)
}

// info answers INFO as a primary without replicas or a memory limit does.
// miniredis refuses most sections, and a client would warn of that.
func (s *Server) info(asked []string) string {
	wanted := func(section string) bool {
		return len(asked) == 0 || slices.ContainsFunc(asked, func(name string) bool {
			return slices.Contains([]string{strings.ToLower(section), "default", "all", "everything"}, strings.ToLower(name))
		})
	}
	var sections []string
	add := func(section, format string, args ...any) {
		if wanted(section) {
			sections = append(sections, "# "+section+"\r\n"+strings.ReplaceAll(fmt.Sprintf(format, args...), " ", "\r\n")+"\r\n")
		}
	}
	add("Server", "redis_mode:standalone run_id:%s uptime_in_seconds:%d", s.runID, time.Since(s.started)/time.Second)
	add("Clients", "connected_clients:%d", s.wire.ClientsLen())
	add("Memory", "maxmemory:0 maxmemory_policy:noeviction")
	add("Stats", "total_connections_received:%d total_commands_processed:%d evicted_keys:0", s.wire.TotalConnections(), s.wire.TotalCommands())
	add("Replication", "role:master connected_slaves:0 master_replid:%s master_replid2:%040d", s.replicationID, 0)
	add("Cluster", "cluster_enabled:0")
	return strings.Join(sections, "\r\n")
}
