package service

import (
	"errors"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/leader/keyholdcron"
)

func TestKeyholdcronGivesARunToOneInstance(t *testing.T) {
	locker := keyholdcron.NewLocker(keyholdtest.New(t), "cron:", time.Second)
	_, first := locker.Lock(t.Context(), "report")
	_, second := locker.Lock(t.Context(), "report")
	if first != nil || !errors.Is(second, keyhold.ErrBusy) {
		t.Fatalf("got %v and %v", first, second)
	}
}
