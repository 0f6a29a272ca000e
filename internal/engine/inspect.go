package engine

import (
	"context"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold/internal/rules"
	"github.com/keyhold-go/keyhold/internal/transport"
)

// The cursors at which the verb inspect starts.
const (
	fromWaiters = ""
	fromHolders = "h"
)

// A Listing is what Redis has of a lock.
type Listing struct {
	TTL     time.Duration
	Permits int // a semaphore's stored limit, or -1
	Holders []Listed
	Waiters []Listed // in order
}

// Listed is one holder or waiter.
type Listed struct {
	Owner, Need string
	Count       int           // of a holder's open holds
	Time        time.Duration // that a holder has left, or that a waiter has waited
}

// Inspect lists the lock's waiters and holders. A large lock takes several calls, and
// whoever waits or holds during all of them is listed once.
func (l *Lock) Inspect(ctx context.Context) (Listing, error) { return l.list(ctx, fromWaiters) }

// Holders is Inspect without the waiters.
func (l *Lock) Holders(ctx context.Context) ([]Listed, error) {
	listing, err := l.list(ctx, fromHolders)
	return listing.Holders, err
}

func (l *Lock) list(ctx context.Context, cursor string) (Listing, error) {
	if l.Err != nil {
		return Listing{}, l.Err
	}
	// Most locks fit in a share of one script run. Any other is read again from the
	// start, with a run for each page.
	var whole, paged Listing
	if next, err := l.readPage(ctx, cursor, false, &whole); err != nil || next == "" {
		return whole, err
	}
	for more := true; more; more = cursor != "" {
		var err error
		if cursor, err = l.readPage(ctx, cursor, true, &paged); err != nil {
			return Listing{}, err
		}
	}
	paged.dropRepeats()
	return paged, nil
}

// readPage returns the next cursor, or "" after the last page.
func (l *Lock) readPage(ctx context.Context, cursor string, alone bool, into *Listing) (string, error) {
	call := new(l.keys()).call(operation{verb: "inspect", need: l.Need}, cursor, nil)
	call.Alone = alone
	r, err := l.Client.Do(ctx, call)
	if err != nil {
		return "", err
	}
	return into.addPage(r.Reply), nil
}

// addPage reads a reply as docs/protocol.md lays it out, and returns the next cursor.
func (l *Listing) addPage(r transport.Reply) string {
	l.TTL, l.Permits = time.Duration(r.Ints[1])*time.Millisecond, int(r.Ints[2])
	waiters, numbers, words := int(r.Ints[0]), r.Ints[3:], r.Strings[1:]
	for i := 0; i < len(words); i += 2 {
		list, unit := &l.Holders, time.Millisecond
		if i/2 < waiters {
			list, unit = &l.Waiters, time.Microsecond
		}
		*list = append(*list, Listed{words[i], words[i+1], int(numbers[i]), time.Duration(numbers[i+1]) * unit})
	}
	return r.Strings[0]
}

// dropRepeats leaves each owner once. A holder may be on several pages, and a waiter
// that got in between two pages is a holder.
func (l *Listing) dropRepeats() {
	seen := make(map[string]bool, len(l.Holders)+len(l.Waiters))
	repeated := func(e Listed) bool {
		before := seen[e.Owner]
		seen[e.Owner] = true
		return before
	}
	l.Holders = slices.DeleteFunc(l.Holders, repeated)
	l.Waiters = slices.DeleteFunc(l.Waiters, func(e Listed) bool { return repeated(e) || seen[e.Owner+rules.WriterSuffix] })
}
