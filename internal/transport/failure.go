package transport

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/internal/errs"
)

// ErrUnacknowledged is the error of a call that ran but that too few replicas confirmed.
var ErrUnacknowledged = errors.New("too few replicas acknowledged the write")

const (
	cureCredentials = "check the user name and password"
	cureRights      = "give the user the commands and key patterns that docs/deployment.md lists"
	cureCommand     = "keyhold needs a server that allows EVAL, EVALSHA and the commands that docs/deployment.md lists"
	cureMemory      = "free memory or raise maxmemory"
	curePrimary     = "connect to the primary, and do not set ReplicaOnly"
	cureCluster     = "the server is part of a cluster, so use a redis.ClusterClient"
	cureReplicas    = "bring back the replicas that min-replicas-to-write asks for"
	cureAddress     = "check the address and the TLS settings"
)

// refusals are the server's errors that waiting does not mend, with their cure.
// Scripts reword errors differently in each version, so they are found by a part.
var refusals = []struct{ part, cure string }{
	{"WRONGPASS", cureCredentials},
	{"NOAUTH", cureCredentials},
	{"invalid password", cureCredentials},
	{"without any password configured", cureCredentials},
	{"NOPERM", cureRights},
	{"no permissions", cureRights},
	{"user executing the script can't", cureRights},
	{"ACL failure", cureRights},
	{"unknown command", cureCommand},
	{"Unknown Redis command", cureCommand},
	{"Unknown command", cureCommand},
	{"OOM command", cureMemory},
	{"DB index is out of range", "choose a database that the server has"},
	{"CROSSSLOT", "the endpoint must place keys by Redis Cluster hash tags"},
	{"WRONGTYPE", ""},
	{"WRONGKIND", ""},
	{"INVALID", ""},
}

// answered reports whether err came from a server.
func answered(err error) bool { return Refusal(err) != nil }

func tooFewReplicas(err error) bool { return strings.Contains(err.Error(), "NOREPLICAS") }

func cureFor(err error) (cure string, refused bool) {
	text := err.Error()
	for _, r := range refusals {
		if strings.Contains(text, r.part) {
			return r.cure, true
		}
	}
	return "", false
}

// Refusal returns the server's own error within err, or nil if there is none.
func Refusal(err error) error {
	if raised, ok := errors.AsType[ScriptError](err); ok {
		return raised
	}
	if replied, ok := errors.AsType[redis.Error](err); ok {
		return replied
	}
	return nil
}

// Cure says what to do about err if it does not pass by itself.
func Cure(err error) string {
	_, moved := redis.IsMovedError(err)
	switch cure, _ := cureFor(err); {
	case !answered(err):
		return cureAddress
	case moved:
		return cureCluster
	case redis.IsReadOnlyError(err):
		return curePrimary
	case tooFewReplicas(err):
		return cureReplicas
	case cure != "":
		return cure
	}
	return "see the server's log"
}

// Explain adds the [Cure] to err.
func Explain(err error) error { return fmt.Errorf("%w (%s)", err, Cure(err)) }

// failure says what err means for the calls that met it.
func (t *Transport) failure(err error) Result {
	r := Result{Err: err}
	var cure string
	if answered(err) {
		_, moved := redis.IsMovedError(err)
		switch cure, r.Permanent = cureFor(err); {
		case moved && !t.Sharded():
			cure, r.Permanent = cureCluster, true
		case redis.IsReadOnlyError(err) && !t.served.Load():
			cure, r.Permanent = curePrimary, true
		case tooFewReplicas(err):
			cure = cureReplicas
		}
	} else {
		op, _ := errors.AsType[*net.OpError](err)
		undialled := op != nil && op.Op == "dial"
		closed := errors.Is(err, redis.ErrClosed) && !t.Sharded()
		r.Unsent = undialled || errors.Is(err, redis.ErrPoolTimeout)
		r.Unanswered = !r.Unsent
		r.Permanent = closed
		if !t.reached.Load() && (undialled || t.keepsMissing()) {
			cure, r.Permanent = "this client has never reached Redis, so check its address and TLS settings", true
		}
	}
	if cure != "" {
		r.Err = fmt.Errorf("%w (%s)", err, cure)
	}
	if t.Sharded() && (!r.Permanent || !answered(err) || redis.IsReadOnlyError(err)) {
		// go-redis would go on using a node that has failed over.
		t.cluster.ReloadState(context.Background())
	}
	return r
}

func (r Result) unsent() Result {
	r.Unsent, r.Unanswered = true, false
	return r
}

// Cause returns the failure as one of the causes that package keyhold publishes, or nil.
func (r Result) Cause() error {
	if r.Err == nil {
		return nil
	}
	raised, _ := errors.AsType[ScriptError](r.Err)
	if _, reason, found := strings.Cut(string(raised), "INVALID "); found {
		return errs.Permanent(errs.Invalid("%s", reason))
	}
	if _, reason, found := strings.Cut(string(raised), "WRONGKIND "); found {
		return errs.Permanent(fmt.Errorf("%w: %s", errs.ErrWrongKind, reason))
	}
	switch {
	case strings.Contains(string(raised), "WRONGTYPE"):
		return errs.Permanent(fmt.Errorf("%w: it has another type", errs.ErrWrongKind))
	case r.Permanent:
		return errs.Permanent(errs.Unavailable(r.Err))
	}
	return errs.Unavailable(r.Err)
}

// Migrating reports whether the call failed because its keys are split between
// two cluster nodes.
func (r Result) Migrating() bool {
	return r.Err != nil && (redis.IsTryAgainError(r.Err) || strings.Contains(r.Err.Error(), "non local key"))
}
