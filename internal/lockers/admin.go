package lockers

import (
	"context"
	"strconv"
	"strings"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/engine"
)

// Fail returns nil for nil, and otherwise err as a [keyhold.Error].
func Fail(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &keyhold.Error{Op: op, Name: name, Err: err}
}

// Admin returns the Admin of the lock of spec.
func Admin(spec *engine.Spec) keyhold.Admin { return admin{spec} }

type admin struct{ spec *engine.Spec }

func (a admin) Inspect(ctx context.Context) (keyhold.State, error) {
	spec := a.spec
	snapshot, err := spec.Inspect(ctx)
	if err != nil {
		return keyhold.State{}, Fail("inspect", spec.Name, err)
	}
	state := keyhold.State{Name: spec.Name, TTL: snapshot.Left}
	if spec.Access == engine.Permit {
		state.Permits = spec.Permits
		if snapshot.Limit >= 0 {
			state.Permits, state.PermitsStored = snapshot.Limit, true
		}
	}
	for _, e := range snapshot.Holders {
		state.Holders = append(state.Holders, keyhold.Holder{Request: request(e), Count: e.Count, TTL: e.Time})
	}
	for _, e := range snapshot.Waiters {
		state.Waiters = append(state.Waiters, keyhold.Waiter{Request: request(e), Waited: e.Time})
	}
	return state, nil
}

func request(e engine.Entry) keyhold.Request {
	r := keyhold.Request{Owner: e.Owner}
	_, r.Label, _ = strings.Cut(strings.TrimSuffix(e.Owner, engine.WriterMark), "@")
	if e.Need == "read" || e.Need == "write" {
		r.Mode = e.Need
	}
	weight, _, _ := strings.Cut(e.Need, "/")
	r.Weight, _ = strconv.Atoi(weight) // 0 unless the need is a semaphore's
	return r
}

func (a admin) ForceUnlock(ctx context.Context) (bool, error) {
	freed, err := a.spec.ForceUnlock(ctx)
	return freed, Fail("force unlock", a.spec.Name, err)
}
