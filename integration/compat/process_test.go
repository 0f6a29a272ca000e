package compat

import (
	"encoding/json"
	"io"
	"net"
	"net/rpc"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold/integration/compat/peer"
	"github.com/keyhold-go/keyhold/integration/rig"
)

// A process is a running peer of one version.
type process struct {
	t     *testing.T
	label string
	rpc   *rpc.Client
	// stop returns when the peer has ended.
	stop func()
}

// A version starts a peer, and returns the link to it and the wait for its end.
type version struct {
	name  string
	start func(*testing.T, peer.Config) (link io.ReadWriteCloser, wait func() error)
}

var (
	released = version{"released", startReleased}
	current  = version{"current", startCurrent}
)

func startReleased(t *testing.T, config peer.Config) (io.ReadWriteCloser, func() error) {
	argument, err := json.Marshal(config)
	rig.Is(t, err, nil)
	cmd := exec.Command(releasedProgram(t), string(argument))
	cmd.Env, cmd.Stderr = []string{"GORACE=atexit_sleep_ms=0"}, t.Output()
	in, err := cmd.StdinPipe()
	rig.Is(t, err, nil)
	out, err := cmd.StdoutPipe()
	rig.Is(t, err, nil)
	rig.Is(t, cmd.Start(), nil)
	return struct {
		io.Reader
		io.WriteCloser
	}{out, in}, cmd.Wait
}

// startCurrent runs the peer inside the test binary, where the race detector sees it.
func startCurrent(_ *testing.T, config peer.Config) (io.ReadWriteCloser, func() error) {
	ours, theirs := net.Pipe()
	ended := make(chan error, 1)
	go func() { ended <- peer.Serve(theirs, config) }()
	return ours, func() error { return <-ended }
}

func (v version) run(t *testing.T, prefix string, deployments [][]string) *process {
	link, wait := v.start(t, peer.Config{Label: v.name, Prefix: prefix, Deployments: deployments})
	p := &process{t: t, label: v.name, rpc: rpc.NewClient(link)}
	p.stop = sync.OnceFunc(func() {
		_ = p.rpc.Close()
		if err := wait(); err != nil {
			t.Errorf("the %s peer ended with %v", v.name, err)
		}
	})
	t.Cleanup(p.stop)
	return p
}

// begin calls a method of the peer, and returns the wait for its reply.
func begin[Reply any](p *process, method string, argument any) func() Reply {
	var reply Reply
	pending := p.rpc.Go("Peer."+method, argument, &reply, nil)
	return func() Reply {
		p.t.Helper()
		if err := rig.Receive(p.t, p.label+" "+method, pending.Done).Error; err != nil {
			p.t.Fatalf("%s: %s(%+v): %v", p.label, method, argument, err)
		}
		return reply
	}
}

func call[Reply any](p *process, method string, argument any) Reply {
	p.t.Helper()
	return begin[Reply](p, method, argument)()
}

// expect fails the test unless a method of the peer replies with want.
func expect[Reply comparable](p *process, method string, argument any, want Reply) {
	p.t.Helper()
	if got := call[Reply](p, method, argument); got != want {
		p.t.Fatalf("%s: %s(%+v) = %+v, want %+v", p.label, method, argument, got, want)
	}
}

// await asks for a lock, and returns the wait for the grant.
func (p *process) await(kind peer.Kind) func() peer.Grant {
	reply := begin[peer.Grant](p, "Lock", peer.Request{Kind: kind, Wait: rig.Patience})
	return func() peer.Grant {
		p.t.Helper()
		grant := reply()
		if grant.Busy {
			p.t.Fatalf("%s: the %s stayed busy", p.label, kind)
		}
		return grant
	}
}

func (p *process) lock(kind peer.Kind) peer.Grant {
	p.t.Helper()
	return p.await(kind)()
}

func (p *process) unlock(grant peer.Grant) {
	p.t.Helper()
	expect(p, "Unlock", grant, false)
}

func (p *process) isKeptOut(kind peer.Kind) {
	p.t.Helper()
	expect(p, "Lock", peer.Request{Kind: kind, Wait: 250 * time.Millisecond}, peer.Grant{Busy: true})
}
