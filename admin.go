package keyhold

import (
	"context"
	"strconv"
	"strings"

	"github.com/keyhold-go/keyhold/internal/engine"
	"github.com/keyhold-go/keyhold/internal/rules"
)

// admin is the one implementation of Admin.
type admin struct{ lock *engine.Lock }

func (a admin) Inspect(ctx context.Context) (State, error) {
	snapshot, err := a.lock.Inspect(ctx)
	if err != nil {
		return State{}, failure("inspect", a.lock.Name, err)
	}
	state := State{Name: a.lock.Name, TTL: snapshot.Left, Permits: a.lock.Permits}
	if a.lock.Rule == rules.Semaphore && snapshot.Limit >= 0 {
		state.Permits, state.PermitsStored = snapshot.Limit, true
	}
	for _, e := range snapshot.Holders {
		state.Holders = append(state.Holders, Holder{Request: requestOf(e), Count: e.Count, TTL: e.Time})
	}
	for _, e := range snapshot.Waiters {
		state.Waiters = append(state.Waiters, Waiter{Request: requestOf(e), Waited: e.Time})
	}
	return state, nil
}

func requestOf(e engine.Entry) Request {
	r := Request{Owner: e.Owner}
	_, r.Label, _ = strings.Cut(strings.TrimSuffix(e.Owner, rules.WriterSuffix), "@")
	if e.Need == rules.NeedRead || e.Need == rules.NeedWrite {
		r.Mode = e.Need
	}
	weight, _, _ := strings.Cut(e.Need, "/")
	r.Weight, _ = strconv.Atoi(weight) // 0 unless the need is a semaphore's
	return r
}

func (a admin) ForceUnlock(ctx context.Context) (bool, error) {
	snapshot, err := a.lock.Inspect(ctx)
	if err == nil {
		_, err = a.lock.Evict(ctx, snapshot.Holders)
	}
	return err == nil && len(snapshot.Holders) > 0, failure("force unlock", a.lock.Name, err)
}
