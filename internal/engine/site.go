package engine

import (
	"github.com/keyhold-go/keyhold/internal/keys"
	"github.com/keyhold-go/keyhold/internal/transport"
	"github.com/keyhold-go/keyhold/pubsub"
)

// site is where one lock lies in Redis.
type site struct {
	client *Client
	rule   *Rule
	slot   uint16
	keys   [4]string // the lock, its queue, its fence counter, the rule's extra key
}

func (s *Spec) site() site { return s.siteOf(s.Client.Space.Name(s.Name)) }

func (s *Spec) siteOf(name keys.Name) site {
	at := site{client: s.Client, rule: s.Rule, slot: name.Slot}
	at.keys = [4]string{name.Key, name.Helper(s.Rule.Queue), s.Client.Space.InSlot(name.Slot, "fence")}
	if s.Rule.Extra != "" {
		at.keys[3] = name.Helper(s.Rule.Extra)
	}
	return at
}

func (s *site) name() string { return s.keys[0][len(s.client.Space):] }

// OnRelease calls wake for each release that Redisson's channel tells of, and
// whenever one may have gone unheard. It returns nil if there is nothing to hear.
func (s *Spec) OnRelease(wake func()) *pubsub.Subscription {
	at := s.site()
	return at.onRelease(wake)
}

func (s *site) onRelease(wake func()) *pubsub.Subscription {
	// In a cluster the channel is sharded, which would take a connection per slot.
	if s.rule.Channel == "" || s.client.Transport.Sharded() {
		return nil
	}
	return s.client.Hub.Subscribe(s.client.Space.Name(s.name()).Redisson(s.rule.Channel), pubsub.Listener{Message: func(string) { wake() }, Changed: wake})
}

// call builds a call that declares every key.
func (s *site) call(o order, owner string, done func(transport.Result)) *transport.Call {
	declared := s.keys[:]
	if s.rule.Extra == "" {
		declared = declared[:3]
	}
	return &transport.Call{
		Script: s.rule.Script, Keys: declared, Slot: s.slot,
		Args: [3]string{o.String(), owner}, Replicate: o.replicated(), Done: done,
	}
}

// narrow makes a call declare the lock alone. While a slot migrates, Redis
// refuses a script if any key that it declares is missing.
func (s *site) narrow(call *transport.Call) *transport.Call {
	if s.client.Transport.Sharded() || !s.rule.ExtraOnRenewal {
		call.Keys, call.Args[2] = s.keys[:1], s.keys[3]
	}
	return call
}
