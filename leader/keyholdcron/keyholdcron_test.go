package keyholdcron_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/leader/keyholdcron"
)

const skew = 300 * time.Millisecond

// await returns when try first succeeded. Until then it may fail only with refusal.
func await(t *testing.T, refusal error, try func() error) time.Time {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(2 * time.Millisecond) {
		err := try()
		if err == nil {
			return time.Now()
		}
		if !errors.Is(err, refusal) || time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

func TestAShortJobStaysTakenForTheSkew(t *testing.T) {
	server := keyholdtest.NewServer(t)
	run := func(locker *keyholdcron.Locker, job string) error {
		lock, err := locker.Lock(t.Context(), job)
		if err != nil {
			return err
		}
		return lock.Unlock(t.Context())
	}
	early, late := keyholdcron.NewLocker(server.Client(), "cron:", skew), keyholdcron.NewLocker(server.Client(), "cron:", skew)
	began := time.Now()
	if err := errors.Join(run(early, "report"), run(late, "another job")); err != nil {
		t.Fatal(err)
	}
	again := await(t, keyhold.ErrBusy, func() error { return run(late, "report") })
	if gap := again.Sub(began); gap < skew-10*time.Millisecond {
		t.Fatalf("the job ran again after %v", gap)
	}
}

func TestANewLeaderLetsTheSkewPass(t *testing.T) {
	server := keyholdtest.NewServer(t)
	start := func(ctx context.Context) (isLeader func() error, done <-chan error) {
		elector, ended := keyholdcron.NewElector(server.Client(), "n", skew), make(chan error, 1)
		go func() { ended <- elector.Run(ctx) }()
		return func() error { return elector.IsLeader(ctx) }, ended
	}
	ctx, stepDown := context.WithCancel(t.Context())
	first, firstDone := start(ctx)
	await(t, keyholdcron.ErrNotLeader, first)
	second, _ := start(t.Context())

	handover := time.Now()
	stepDown()
	if gap := await(t, keyholdcron.ErrNotLeader, second).Sub(handover); gap < skew {
		t.Fatalf("the successor led after %v", gap)
	}
	if err := <-firstDone; !errors.Is(err, context.Canceled) || first() == nil {
		t.Fatalf("the first returned %v, and answers %v", err, first())
	}
}

func TestASkewWithoutAUnitIsInvalid(t *testing.T) {
	kh := keyholdtest.New(t)
	_, lockErr := keyholdcron.NewLocker(kh, "cron:", 5).Lock(t.Context(), "job")
	runErr := keyholdcron.NewElector(kh, "n", 5).Run(t.Context())
	if !errors.Is(lockErr, keyhold.ErrInvalid) || !errors.Is(runErr, keyhold.ErrInvalid) {
		t.Fatalf("got %v and %v", lockErr, runErr)
	}
}
