package behaviour

import (
	"os"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestMain(m *testing.M) {
	logging.Disable() // go-redis would report every injected fault
	rig.Overlap(64)
	code := testenv.Main(m)
	for _, nodes := range started.nodes {
		for _, n := range nodes {
			n.rdb.Close()
		}
	}
	os.Exit(rig.FailOnLeaks(code))
}

// A node is a deployment that all tests share, with direct access to it.
type node struct {
	testenv.Deployment
	rdb       redis.UniversalClient
	primaries []*testenv.Server
}

var started struct {
	sync.Mutex // guards nodes
	nodes      map[testenv.Topology][]*node
}

// nodesOf returns three independent servers for the single topology, and
// otherwise the one deployment.
func nodesOf(t *testing.T, topology testenv.Topology) []*node {
	started.Lock()
	defer started.Unlock()
	if nodes := started.nodes[topology]; nodes != nil {
		return nodes
	}
	deployments := []testenv.Deployment{testenv.Shared(t, topology)}
	if topology == testenv.SingleTopology {
		servers, err := testenv.Default(t).StartServers(t.Context(), 2)
		rig.Is(t, err, nil)
		deployments = append(deployments, servers[0], servers[1])
	}
	var nodes []*node
	for _, d := range deployments {
		primaries, err := d.Primaries(t.Context())
		rig.Is(t, err, nil)
		nodes = append(nodes, &node{Deployment: d, rdb: testenv.Connect(d), primaries: primaries})
	}
	if started.nodes == nil {
		started.nodes = map[testenv.Topology][]*node{}
	}
	started.nodes[topology] = nodes
	return nodes
}

// primariesOf lists the primaries of nodes.
func primariesOf(nodes []*node) (primaries []*testenv.Server) {
	for _, n := range nodes {
		primaries = append(primaries, n.primaries...)
	}
	return primaries
}

// onEveryPrimary sends a command to the primaries of every topology in use.
func onEveryPrimary(t *testing.T, command func(*redis.Client) error) {
	started.Lock()
	defer started.Unlock()
	for _, nodes := range started.nodes {
		for _, s := range primariesOf(nodes) {
			if err := command(s.Admin()); err != nil {
				t.Error(err)
			}
		}
	}
}
