package redisson

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/internal/faultproxy"
	"github.com/keyhold-go/keyhold/rwlock"
)

// On a cluster the stand-in hears only sharded messages, as Redisson does.
func TestOurReleaseWakesJava(t *testing.T) {
	eachPair(t, announced, func(s scene, p pair) {
		for _, name := range []string{s.name, "x{tag}" + s.name} {
			s.name = name
			h := s.lock(s.ours(p.ours))
			entered := s.java(p.java).waits()
			s.unlock(h)
			entered()
		}
	})
}

// promptly fails the test unless keyhold's waiter beats its once-a-second poll in
// one of several rounds. A busy machine can spoil a round, but cannot hasten one.
// hold takes the lock for Java, and returns what frees it.
func (s scene) promptly(kind string, hold func() (release func())) {
	s.Helper()
	const settle, prompt = 200 * time.Millisecond, 400 * time.Millisecond
	c, proxy := rig.Proxied(s, s.d)
	var lateness []time.Duration
	for range 8 {
		release := hold()
		waiter := s.enqueue(kind, s.oursOn(c, kind))
		time.Sleep(settle) // the first polls come quickly, while it subscribes
		poll := proxy.Once(faultproxy.Script("poll "), faultproxy.DelayReply(0))
		rig.Eventually(s, "it polls", func() bool { return poll.Fired() > 0 })
		_, err := poll.Replies(s.Context())
		rig.Is(s, err, nil)
		polled := time.Now()
		release()
		s.unlock(s.granted(waiter))
		if lateness = append(lateness, time.Since(polled)); slices.Min(lateness) < prompt {
			return
		}
	}
	s.Fatalf("keyhold got in only after %v", lateness)
}

func TestJavasReleaseLetsUsInPromptly(t *testing.T) {
	eachPair(t, allPairs, func(s scene, p pair) {
		j := s.java(p.java)
		s.promptly(p.ours, func() func() {
			j.tries(true)
			return func() { j.must("release") }
		})
	})
}

func TestJavasReleaseIsHeardWhenOurReaderLeftFirst(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	j, read := s.java("read"), s.ours("read")
	s.promptly("write", func() func() {
		h := s.lock(read)
		j.tries(true)
		return func() {
			s.unlock(h)
			j.must("release")
		}
	})
}

func TestWeListenBehindJavaAndOnlyThen(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"lock", "write"} {
		t.Run(kind, func(t *testing.T) {
			s := newScene(t, testenv.SingleTopology)
			j := s.java(kind)
			listeners := func() int64 { return s.rdb.PubSubNumSub(t.Context(), j.channel()).Val()[j.channel()] }
			j.tries(true)
			first, second := s.enqueue(kind, s.ours(kind)), s.enqueue(kind, s.ours(kind))
			rig.Eventually(t, "both listen", func() bool { return listeners() == 2 })
			j.must("release")
			h := s.granted(first)
			rig.Eventually(t, "neither passes for a Java waiter", func() bool { return listeners() == 0 })
			s.unlock(h)
			s.granted(second)
		})
	}
}

func TestADowngradeLetsTheOtherSidesReadersIn(t *testing.T) {
	eachPair(t, []pair{{"write", "read"}}, func(s scene, _ pair) {
		m := rwlock.New(rig.Client(s, s.d), s.name)
		write, j := s.lock(m.Write()), s.java("read")
		entered := j.waits()
		read, err := m.Downgrade(write)
		rig.Is(s, err, nil)
		entered()
		j.must("release")
		j.writing().tries(false)
		s.unlock(read)

		j.writing().tries(true)
		waiter := s.enqueue("read", m.Read())
		j.tries(true)
		j.writing().must("release")
		s.unlock(s.granted(waiter))
		s.busy(m.Write())
		j.must("release")
	})
}

func TestAJavaReaderIsWokenWhenOurWriterHandsOverToOurReader(t *testing.T) {
	s := newScene(t, testenv.SingleTopology)
	write, first, second := s.ours("write"), s.java("read"), s.java("read")
	h := s.lock(write)
	writer, reader := s.enqueue("write", write), s.enqueue("read", s.ours("read"))
	// The first uses up this second's chance for Java.
	entered := first.waits()
	s.unlock(h)
	entered()
	first.must("release")
	h = s.granted(writer)

	entered = second.waits()
	s.unlock(h)
	s.granted(reader)
	entered()
}

// overhear returns a function that gives the payloads on j's channel since its last call.
func (s scene) overhear(j java) func() []string {
	subscription, err := j.subscribe(s.Context())
	rig.Is(s, err, nil)
	s.Cleanup(func() { _ = subscription.Close() })
	messages := subscription.Channel(redis.WithChannelSize(1000))
	publish := s.rdb.Publish
	if j.sharded {
		publish = s.rdb.SPublish
	} else if cluster, ok := s.d.(*testenv.Cluster); ok {
		primary, err := cluster.PrimaryFor(s.Context(), s.name)
		rig.Is(s, err, nil)
		publish = primary.Admin().Publish
	}
	return func() (payloads []string) {
		rig.Is(s, publish(s.Context(), j.channel(), "end").Err(), nil)
		for {
			payload := rig.Receive(s, "a message", messages).Payload
			if payload == "end" {
				return payloads
			}
			payloads = append(payloads, payload)
		}
	}
}

func TestWePublishRedissonsPayloadsAndNoOthers(t *testing.T) {
	eachPair(t, []pair{{"lock", "lock"}, {"read", "read"}, {"write", "write"}}, func(s scene, p pair) {
		heard, l := s.overhear(s.java(p.java)), s.ours(p.ours)
		want := []string{"0"}
		if p.ours == "write" {
			want = []string{"1"} // which wakes every reader
		}
		outer := s.lock(l)
		s.unlock(rig.Lock(outer.Context(), s, l))
		if got := heard(); got != nil {
			s.Fatalf("heard %q while the lock was held", got)
		}
		s.unlock(outer)
		if got := heard(); !slices.Equal(got, want) {
			s.Fatalf("heard %q, want %q", got, want)
		}

		rival := map[string]string{"lock": "lock", "read": "write", "write": "read"}[p.ours]
		h := s.lock(l)
		_, err := s.ours(rival).Lock(s.Context(), keyhold.Wait(10*time.Millisecond))
		rig.Is(s, err, keyhold.ErrBusy)
		rig.Eventually(s, "it has left", func() bool { return len(s.inspect(rival).Waiters) == 0 })
		first, second := s.enqueue(rival, s.ours(rival)), s.enqueue(rival, s.ours(p.ours))
		s.unlock(h)
		s.unlock(s.granted(first))
		s.unlock(s.granted(second))
		got := heard()
		if len(got) == 0 || slices.ContainsFunc(got, func(payload string) bool { return payload != "0" && payload != "1" }) {
			s.Fatalf("heard %q during hand-offs", got)
		}
	})
}

func TestOnAClusterAReleaseStaysOffTheBus(t *testing.T) {
	s := newScene(t, testenv.ClusterTopology)
	j := s.java("lock")
	if !j.sharded {
		t.Skip("this server has no sharded pub/sub")
	}
	sharded := s.overhear(j)
	j.sharded = false
	classic := s.overhear(j)
	s.unlock(s.lock(s.ours("lock")))
	if local, broadcast := sharded(), classic(); len(local) != 1 || len(broadcast) != 0 {
		t.Fatalf("SPUBLISH carried %q, and PUBLISH %q", local, broadcast)
	}
}
