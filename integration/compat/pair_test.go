package compat

import (
	"fmt"
	"sync"
	"testing"

	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
)

// A pair is a process of each version, on the same servers and under one prefix.
type pair struct {
	first, second *process
	secondVersion version
	prefix        string
	deployments   []testenv.Deployment
}

// bothWays runs test with each version as the first.
func bothWays(t *testing.T, topology testenv.Topology, test func(*testing.T, pair)) {
	for _, order := range [][2]version{{released, current}, {current, released}} {
		t.Run(order[0].name+" first", func(t *testing.T) {
			t.Parallel()
			p := pair{secondVersion: order[1], prefix: rig.Name() + ":", deployments: deploymentsOf(t, topology)}
			p.first, p.second = order[0].run(t, p.prefix, p.addresses()), order[1].run(t, p.prefix, p.addresses())
			test(t, p)
		})
	}
}

// everywhere is bothWays on one server and on a cluster, where scripts declare
// other keys and publish in another way.
func everywhere(t *testing.T, test func(*testing.T, pair)) {
	t.Parallel()
	for _, topology := range []testenv.Topology{testenv.SingleTopology, testenv.ClusterTopology} {
		t.Run(string(topology), func(t *testing.T) {
			t.Parallel()
			bothWays(t, topology, test)
		})
	}
}

func (p pair) addresses() (addresses [][]string) {
	for _, d := range p.deployments {
		addresses = append(addresses, d.Options().Addrs)
	}
	return addresses
}

// spares are the second and third servers of a redlock. testenv.Main stops them.
var spares struct {
	sync.Mutex // guards servers
	servers    []*testenv.Server
}

func deploymentsOf(t *testing.T, topology testenv.Topology) []testenv.Deployment {
	main := testenv.Shared(t, topology)
	spares.Lock()
	defer spares.Unlock()
	if spares.servers == nil {
		servers, err := testenv.Default(t).StartServers(t.Context(), 2)
		rig.Is(t, err, nil)
		spares.servers = servers
	}
	return []testenv.Deployment{main, spares.servers[0], spares.servers[1]}
}

// A conflict is two ways to take a name that exclude each other.
type conflict struct{ held, wanted peer.Kind }

func (c conflict) String() string { return fmt.Sprintf("%s then %s", c.held, c.wanted) }

// singleLocks are the conflicts over a lock that has Inspect and ForceUnlock.
var singleLocks = []conflict{
	{peer.RLock, peer.RLock},
	{peer.FairLock, peer.FairLock},
	{peer.Write, peer.Write},
	{peer.Write, peer.Read},
	{peer.Read, peer.Write},
	{peer.TwoPermits, peer.TwoPermits},
}

var conflicts = append([]conflict{
	{peer.MultiLock, peer.MultiLock},
	{peer.RedLock, peer.RedLock},
	{peer.Leader, peer.Leader},
}, singleLocks...)

func forEach(t *testing.T, conflicts []conflict, test func(*testing.T, conflict)) {
	t.Parallel()
	for _, c := range conflicts {
		t.Run(c.String(), func(t *testing.T) { test(t, c) })
	}
}
