//go:build linux

package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
)

// replicatedTopology is a primary and a replica behind one address, failed over by hand.
const replicatedTopology testenv.Topology = "replicated"

// Only where there is no replica does a waiter take a grant straight from a message.
var topologies = []testenv.Topology{testenv.SingleTopology, replicatedTopology, testenv.SentinelTopology, testenv.ClusterTopology}

// A stage is the servers and the processes of one round.
type stage struct {
	t          *testing.T
	dir        string
	topology   testenv.Topology
	deployment testenv.Deployment
	quorum     []*testenv.Server
	registers  *testenv.Server
	seats      []*seat

	mu      sync.Mutex // guards the fields below
	faults  map[string]int
	journal []string
}

// A seat is a worker's place, which another process takes when it is killed.
type seat struct {
	name    string
	orders  orders
	links   map[string]*faultproxy.Proxy // by the address that the worker dials
	process *process
	lives   int
}

func newStage(t *testing.T, topology testenv.Topology) *stage {
	s := &stage{t: t, dir: t.TempDir(), topology: topology, faults: map[string]int{}}
	if topology == replicatedTopology {
		s.deployment = testenv.NewReplicated(t, testenv.ReplicaConfig{Replicas: 1, Proxied: true})
	} else {
		s.deployment = testenv.New(t, topology)
	}
	servers := testenv.NewServers(t, 4)
	s.registers, s.quorum = servers[0], servers[1:]
	t.Cleanup(s.strike)
	return s
}

// seat adds a worker, not yet started. One that is not proxied has go-redis's own
// dialer, and sees a dead server refuse its connections.
func (s *stage) seat(ttl time.Duration, proxied bool) *seat {
	options := s.deployment.Options()
	seat := &seat{
		name:  fmt.Sprint("worker", len(s.seats)),
		links: map[string]*faultproxy.Proxy{},
		orders: orders{
			Dir: s.dir, TTL: ttl, Addrs: options.Addrs, MasterName: options.MasterName,
			Registers: s.registers.Addr(), Routes: map[string]string{},
		},
	}
	for _, server := range s.quorum {
		seat.orders.Quorum = append(seat.orders.Quorum, server.Addr())
	}
	if proxied {
		for _, server := range s.servers() {
			link, err := faultproxy.Start(server.Addr())
			rig.Is(s.t, err, nil)
			seat.links[server.Addr()], seat.orders.Routes[server.Addr()] = link, link.Addr()
		}
	}
	s.seats = append(s.seats, seat)
	return seat
}

func (s *stage) servers() []*testenv.Server { return slices.Concat(s.deployment.Servers(), s.quorum) }

func (seat *seat) start(seed uint64) error {
	seat.lives++
	o := seat.orders
	o.Name, o.Seed = fmt.Sprintf("%s-%d", seat.name, seat.lives), seed
	p, err := spawn(o)
	if err != nil {
		return err
	}
	seat.process = p
	return p.await("started")
}

// inflict counts a fault, and journals its beginning and its end.
func (s *stage) inflict(name, target string, do func() error) error {
	note := func(what string, count int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.faults[name] += count
		s.journal = append(s.journal, fmt.Sprintf("%v %s %s %s\n", now(), what, name, target))
	}
	note("begin", 0)
	if err := do(); err != nil {
		return fmt.Errorf("%s %s: %w", name, target, err)
	}
	note("end  ", 1)
	return nil
}

// strike ends the workers and their links, and keeps the evidence of a failure.
func (s *stage) strike() {
	for _, seat := range s.seats {
		if seat.process != nil {
			_ = seat.process.kill() // most have been dismissed
		}
		for _, link := range seat.links {
			link.Close()
		}
	}
	if !s.t.Failed() {
		return
	}
	kept := filepath.Join(os.TempDir(), fmt.Sprintf("keyhold-chaos-%d-%d", os.Getpid(), now()))
	rig.Is(s.t, os.CopyFS(kept, os.DirFS(s.dir)), nil)
	logs := map[string]string{"faults.log": strings.Join(s.journal, "") + fmt.Sprintln(now(), "is", time.Now())}
	for _, server := range s.servers() {
		logs["redis-"+server.Addr()+".log"] = server.Log(background)
	}
	for name, text := range logs {
		rig.Is(s.t, os.WriteFile(filepath.Join(kept, name), []byte(text), 0o600), nil)
	}
	s.t.Logf("the histories, the faults and the logs are in %s", kept)
}
