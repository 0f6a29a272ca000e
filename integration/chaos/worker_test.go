//go:build linux

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
)

// workerVariable holds the orders that make the test binary a worker.
const workerVariable = "KEYHOLD_CHAOS_WORKER"

// orders are all that a worker is told.
type orders struct {
	Name, Dir string
	Seed      uint64
	TTL       time.Duration

	Addrs      []string
	MasterName string
	Quorum     []string
	Registers  string
	Routes     map[string]string // from a server's address to that of the proxy before it

	NoAcks bool
	Squat  []lock // take these and keep them, in place of the usual work
}

// A worker is the inside of one process.
type worker struct {
	clients
	*recorder
	registers registers
}

// work contends until a line comes on standard input, takes every lock once more,
// and then idles with its clients open until the input ends. It prints a line once
// it has started, and another once it is idle.
func work(text string) {
	var o orders
	must(json.Unmarshal([]byte(text), &o))
	zap.ReplaceGlobals(zap.Must(zap.NewProduction()))
	w := &worker{
		recorder:  newRecorder(o.Dir, o.Name),
		registers: registers{redis.NewClient(&redis.Options{Addr: o.Registers, MaxRetries: -1})},
	}
	w.main = o.connect(&redis.UniversalOptions{Addrs: o.Addrs, MasterName: o.MasterName})
	for _, addr := range o.Quorum {
		w.quorum = append(w.quorum, o.connect(&redis.UniversalOptions{Addrs: []string{addr}}))
	}

	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	if o.Squat != nil {
		w.squat(ctx, &wg, o.Squat)
	} else {
		wg.Go(func() { w.rush(ctx) })
		seeds := newDice(o.Seed)
		for _, patient := range []bool{false, true} {
			for _, k := range kinds {
				c := &contender{worker: w, dice: seeds.split(), kind: k, patient: patient}
				wg.Go(func() { c.contend(ctx) })
			}
		}
	}
	fmt.Println("started")
	input := bufio.NewReader(os.Stdin)
	_, _ = input.ReadString('\n') // the end of the input serves as well
	stop()
	wg.Wait()
	w.lap()
	fmt.Println("idle")
	_, _ = io.Copy(io.Discard, input)
	for _, c := range append(w.quorum, w.main) {
		must(c.Close())
	}
}

func (o orders) connect(options *redis.UniversalOptions) *keyhold.Client {
	if len(o.Routes) > 0 {
		options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if proxy, ok := o.Routes[addr]; ok {
				addr = proxy
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
	}
	opts := []keyhold.ClientOption{keyhold.WithTTL(o.TTL), keyhold.WithLabel(o.Name)}
	if o.NoAcks {
		opts = append(opts, keyhold.WithReplicaAcks(0))
	}
	c, err := keyhold.New(redis.NewUniversalClient(options), opts...)
	must(err)
	return c
}

// lap shows that clients which went through the faults can still get every lock.
func (w *worker) lap() {
	for _, l := range locksOf(tiers) {
		v, err := w.acquire(context.Background(), l.kind(), []claim{l.whole()}, keyhold.Locker.Lock, keyhold.Wait(rig.Patience))
		if err != nil {
			w.complain("%s: %v", stuck, err)
			return
		}
		w.see(v.span, v.hold)
		v.unlock()
	}
}

// squat takes a lease that is not renewed, so nothing tells it of a loss.
func (w *worker) squat(ctx context.Context, wg *sync.WaitGroup, locks []lock) {
	const lease = 5 * time.Minute
	for _, l := range locks {
		v, err := w.acquire(ctx, l.kind(), []claim{l.whole()}, keyhold.Locker.Lock, keyhold.Lease(lease))
		must(err)
		w.see(v.span, v.hold)
		wg.Go(func() { v.watch(ctx, lease) })
	}
}
