package leader_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/leaktest"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/leader"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

// A candidate sends the context of each of its terms, and leads until that ends.
type candidate struct {
	terms  chan context.Context
	done   chan error
	cancel context.CancelFunc
}

func campaign(t *testing.T, kh *keyhold.Client) candidate {
	ctx, cancel := context.WithCancel(t.Context())
	c := candidate{terms: make(chan context.Context, 8), done: make(chan error, 1), cancel: cancel}
	go func() {
		c.done <- leader.New(kh, "n").Run(ctx, func(ctx context.Context) error {
			c.terms <- ctx
			<-ctx.Done()
			return nil
		})
	}()
	return c
}

func TestASuccessorLeadsWithAHigherTerm(t *testing.T) {
	server := keyholdtest.NewServer(t)
	onlooker := leader.New(server.Client(), "n")
	var last int64
	next := campaign(t, server.Client(keyhold.WithLabel("a")))
	for _, label := range []string{"a", "aa"} {
		current, term := next, <-next.terms
		next = campaign(t, server.Client(keyhold.WithLabel(label+"a")))
		who, err := onlooker.Leader(t.Context())
		if err != nil || who.Label != label || who.Term != leader.Term(term) || who.Term <= last {
			t.Fatalf("got %+v and %v, want %s with term %d, above %d", who, err, label, leader.Term(term), last)
		}
		if last = who.Term; len(next.terms) > 0 {
			t.Fatal("two lead at once")
		}
		current.cancel()
		is(t, <-current.done, context.Canceled)
	}
}

func TestALossEndsTheTermAndBeginsACampaign(t *testing.T) {
	c := campaign(t, keyholdtest.New(t))
	first := <-c.terms
	keyholdtest.Lose(t, keyhold.FromContext(first))
	is(t, context.Cause(first), keyhold.ErrLost)
	if second := <-c.terms; leader.Term(first) == 0 || leader.Term(second) <= leader.Term(first) {
		t.Fatalf("term %d came after %d", leader.Term(second), leader.Term(first))
	}
}

func TestALeaderKeepsTheLeadWhileItUnwinds(t *testing.T) {
	kh := keyholdtest.New(t)
	ctx, cancel := context.WithCancel(t.Context())
	election, failed := leader.New(kh, "n"), errors.New("failed")
	err := election.Run(ctx, func(context.Context) error {
		cancel()
		_, err := election.Leader(t.Context())
		is(t, err, nil)
		return failed
	})
	is(t, err, failed)
}

func TestAPanicStepsDownAndLeavesNoKeyButTheCounter(t *testing.T) {
	server := keyholdtest.NewServer(t)
	defer func() {
		if recover() != "boom" {
			t.Fatal("the panic was swallowed")
		}
		rdb := server.Redis()
		for deadline := time.Now().Add(20 * time.Second); rdb.DBSize(t.Context()).Val() != 1; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("left %q", rdb.Keys(t.Context(), "*").Val())
			}
		}
	}()
	t.Error(leader.New(server.Client(), "n").Run(t.Context(), func(context.Context) error { panic("boom") }))
}

func TestCloseEndsLeaderAndCandidate(t *testing.T) {
	kh := keyholdtest.New(t)
	leading := campaign(t, kh)
	<-leading.terms
	waiting := campaign(t, kh)
	is(t, kh.Close(), nil)
	is(t, <-leading.done, keyhold.ErrClosed)
	is(t, <-waiting.done, keyhold.ErrClosed)
	_, err := leader.New(kh, "n").Leader(t.Context())
	is(t, err, keyhold.ErrClosed)
}

func TestNeitherDataNorALockIsALeader(t *testing.T) {
	server := keyholdtest.NewServer(t)
	ctx, rdb, kh := t.Context(), server.Redis(), server.Client()
	is(t, rdb.Set(ctx, "string", "ann", time.Hour).Err(), nil)
	is(t, rdb.HSet(ctx, "hash", "ann@host", "1").Err(), nil)
	is(t, rdb.Expire(ctx, "hash", time.Hour).Err(), nil)
	for _, name := range []string{"string", "hash"} {
		_, err := leader.New(kh, name).Leader(ctx)
		is(t, err, keyhold.ErrWrongKind)
		is(t, leader.New(kh, name).Run(ctx, func(context.Context) error { return nil }), keyhold.ErrWrongKind)
	}

	// The last leader's term is still stored when a plain lock takes its place.
	<-campaign(t, kh).terms
	is(t, rdb.Del(ctx, "n").Err(), nil)
	is(t, rlock.New(server.Client(), "n").Do(ctx, func(ctx context.Context) error {
		_, err := leader.New(kh, "n").Leader(ctx)
		return err
	}), leader.ErrNoLeader)
}

func TestAWrongPasswordIsReturnedAtOnce(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: keyholdtest.NewServer(t).Addr(), Username: "nobody", Password: "wrong"})
	defer rdb.Close()
	kh, err := keyhold.New(rdb)
	is(t, err, nil)
	defer kh.Close()
	is(t, <-campaign(t, kh).done, keyhold.ErrUnavailable)
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	ctx, kh := t.Context(), keyholdtest.New(t)
	idle := func(context.Context) error { return nil }
	for _, bad := range []*leader.Election{leader.New(nil, "n"), leader.New(kh, ""), leader.New(kh, strings.Repeat("n", 4097))} {
		is(t, bad.Run(ctx, idle), keyhold.ErrInvalid)
		_, err := bad.Leader(ctx)
		is(t, err, keyhold.ErrInvalid)
	}
	election := leader.New(kh, "n")
	var none context.Context
	is(t, election.Run(none, idle), keyhold.ErrInvalid)
	is(t, election.Run(ctx, nil), keyhold.ErrInvalid)
	is(t, election.Run(ctx, func(ctx context.Context) error { return election.Run(ctx, idle) }), keyhold.ErrInvalid)
}
