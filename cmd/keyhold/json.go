package main

import (
	"unicode/utf8"

	"github.com/keyhold-go/keyhold"
)

// lockJSON is the --json form of a lock. A JSON string cannot carry bytes that
// are not UTF-8, so such a name or owner is also given in base64.
type lockJSON struct {
	Name       string       `json:"name"`
	NameBase64 []byte       `json:"name_base64,omitempty"`
	Kind       string       `json:"kind,omitempty"`
	Held       bool         `json:"held"`
	Count      int          `json:"count"`
	TTL        int64        `json:"ttl_ms"`
	Permits    *int         `json:"permits,omitempty"`
	Holders    []holderJSON `json:"holders"`
	Waiters    []waiterJSON `json:"waiters"`
}

type requestJSON struct {
	Owner       string `json:"owner"`
	OwnerBase64 []byte `json:"owner_base64,omitempty"`
	Label       string `json:"label"`
	Mode        string `json:"mode,omitempty"`
	Weight      int    `json:"weight,omitempty"`
}

type holderJSON struct {
	requestJSON
	Count int   `json:"count"`
	TTL   int64 `json:"ttl_ms"`
}

type waiterJSON struct {
	requestJSON
	Waited int64 `json:"waited_ms"`
}

func (l lock) json() lockJSON {
	j := lockJSON{
		Name: l.Name, NameBase64: unlessUTF8(l.Name), Kind: l.kind, Held: l.held(), Count: l.count(),
		TTL: l.TTL.Milliseconds(), Holders: []holderJSON{}, Waiters: []waiterJSON{},
	}
	if l.PermitsStored {
		j.Permits = &l.Permits
	}
	for _, h := range l.Holders {
		j.Holders = append(j.Holders, holderJSON{newRequestJSON(h.Request), h.Count, h.TTL.Milliseconds()})
	}
	for _, w := range l.Waiters {
		j.Waiters = append(j.Waiters, waiterJSON{newRequestJSON(w.Request), w.Waited.Milliseconds()})
	}
	return j
}

func newRequestJSON(r keyhold.Request) requestJSON {
	return requestJSON{Owner: r.Owner, OwnerBase64: unlessUTF8(r.Owner), Label: r.Label, Mode: r.Mode, Weight: r.Weight}
}

func unlessUTF8(text string) []byte {
	if utf8.ValidString(text) {
		return nil
	}
	return []byte(text)
}
