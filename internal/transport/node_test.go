package transport

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keyhold-go/keyhold/internal/errs"
	"github.com/keyhold-go/keyhold/internal/health"
)

const (
	askedInfo = "info"
	replica   = "slave0:ip=127.0.0.1,port=1,state=online,offset=1,lag=0\r\n"
)

func runGroup(tr *Transport, calls ...*Call) { tr.only.lanes.run(calls) }

func TestAnUnknownScriptIsSentOnceMoreWithItsSource(t *testing.T) {
	f := newFake(t, "a:1", replica)
	f.next("evalsha", replyError("NOSCRIPT No matching script"))
	succeeds(t, send(newTransport(t, f, health.AdaptiveAcks)))
	f.saw(t, askedInfo, "evalsha wait info", "eval wait info")
}

func TestALostReplyIsNotSentAgain(t *testing.T) {
	f := newFake(t, "a:1", "")
	f.next("evalsha", io.EOF)
	if r := send(newTransport(t, f, 0)); !r.Unanswered || r.Unsent || errs.IsPermanent(r.Err) {
		t.Errorf("got %+v", r)
	}
	f.saw(t, askedInfo, "evalsha info")
}

func TestPersistRemembersThatAnAttemptMayHaveRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "a:1", "")
		f.next("evalsha", io.EOF)
		c, result := newCall("key")
		newTransport(t, f, 0).Persist(c, func() bool { return true })
		if r := <-result; r.Err != nil || !r.Unanswered {
			t.Errorf("got %+v", r)
		}
	})
}

func TestOneBadCallFailsAloneAndTheGroupSharesAWait(t *testing.T) {
	f := newFake(t, "a:1", replica)
	good, goodResult := newCall("key")
	bad, badResult := newCall("key")
	other, otherResult := newCall("other")
	bad.Args[1] = "WRONGKIND it is a list"
	runGroup(newTransport(t, f, health.AdaptiveAcks), good, bad, other)
	f.saw(t, askedInfo, "evalsha evalsha wait info")
	succeeds(t, <-goodResult)
	succeeds(t, <-otherResult)
	if r := <-badResult; !errs.IsPermanent(r.Err) || !strings.Contains(r.Err.Error(), "it is a list") {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyCallsThatAskForReplicationFailWithoutIt(t *testing.T) {
	f := newFake(t, "a:1", replica)
	tr := newTransport(t, f, health.AdaptiveAcks)
	f.next("wait", int64(0))
	grant, grantResult := newCall("key")
	release, releaseResult := newCall("key")
	release.Purpose = health.Plain
	runGroup(tr, grant, release)
	succeeds(t, <-releaseResult)
	if r := <-grantResult; !errors.Is(r.Err, health.ErrUnacknowledged) || errs.IsPermanent(r.Err) || r.Int == 0 {
		t.Errorf("got %+v, want the reply along with ErrUnacknowledged", r)
	}
}

func TestAReplicaThatAppearedMeanwhileIsNotOverlooked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "a:1", "")
		tr := newTransport(t, f, health.AdaptiveAcks)
		succeeds(t, send(tr))
		f.saw(t, askedInfo, "evalsha info")

		f.setInfo(replica)
		if r := send(tr); !errors.Is(r.Err, health.ErrUnacknowledged) {
			t.Errorf("got %+v from a call that awaited no replica", r)
		}
		succeeds(t, send(tr))
		f.saw(t, "evalsha info", "evalsha wait info")
	})
}

func TestARefusedWaitIsTriedAgainLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, "a:1", replica)
		tr := newTransport(t, f, health.AdaptiveAcks)
		f.next("wait", replyError("ERR unknown command 'wait'"))
		succeeds(t, send(tr))
		succeeds(t, send(tr))
		time.Sleep(30 * time.Second)
		succeeds(t, send(tr))
		f.saw(t, askedInfo, "evalsha wait info", "evalsha info", "evalsha wait info info")
	})
}

func TestAFailedWaitIsNoRefusal(t *testing.T) {
	for _, failure := range []error{
		io.EOF, replyError("UNBLOCKED force unblock from blocking operation"), replyError("ERR WAIT cannot be used with replica instances"),
	} {
		f := newFake(t, "a:1", replica)
		f.next("wait", failure)
		if r := send(newTransport(t, f, health.AdaptiveAcks)); !errors.Is(r.Err, health.ErrUnacknowledged) || errs.IsPermanent(r.Err) {
			t.Errorf("%v led to %+v", failure, r)
		}
	}
}

func TestAStrangeErrorIsNoRefusalOfACommandThatHasWorked(t *testing.T) {
	for name, info := range map[string]string{"wait": replica, "info": ""} {
		f := newFake(t, "a:1", info)
		tr := newTransport(t, f, health.AdaptiveAcks)
		succeeds(t, send(tr))
		f.next(name, replyError("ERR upstream failure"))
		if r := send(tr); !errors.Is(r.Err, health.ErrUnacknowledged) || errs.IsPermanent(r.Err) {
			t.Errorf("a failed %s led to %+v", name, r)
		}
		f.next(name, replyError("NOPERM this user has no permissions to run the command"))
		succeeds(t, send(tr))
	}
}
