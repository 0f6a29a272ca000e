// Transfer moves money between random accounts under a multilock, naming them in
// any order, while auditors add up the balances. It fails if the total ever changes.
//
//	go run ./examples/transfer [-redis URL]
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/multilock"
	"github.com/keyhold-go/keyhold/rlock"
)

const (
	instances = 4
	tellers   = 12
	rounds    = 10 // transfers by each teller, who also audits once
	accounts  = 6
	opening   = 100
	total     = accounts * opening
)

var errFunds = errors.New("insufficient funds")

// A bank is one instance. Redis stands in for a store without transactions.
type bank struct {
	stage.Instance
	key func(name string) string
}

func (b bank) balance(account int) string { return b.key("balance:" + strconv.Itoa(account)) }

func (b bank) lock(account int) keyhold.Locker {
	return rlock.New(b.Keyhold, "lock:account:"+strconv.Itoa(account))
}

// transfer cannot deadlock with one in the other direction: multilock sorts its members.
func (b bank) transfer(ctx context.Context, from, to, amount int) error {
	return multilock.New(b.lock(from), b.lock(to)).Do(ctx, func(ctx context.Context) error {
		if err := b.add(ctx, from, -amount); err != nil {
			return err
		}
		return b.add(ctx, to, amount)
	})
}

func (b bank) add(ctx context.Context, account, amount int) error {
	balance, err := b.Redis.Get(ctx, b.balance(account)).Int()
	if err != nil {
		return err
	}
	if balance+amount < 0 {
		return errFunds
	}
	return b.Redis.Set(ctx, b.balance(account), balance+amount, 0).Err()
}

// audit holds every account, so it never sees money in transit.
func (b bank) audit(ctx context.Context) (sum int, err error) {
	var all []keyhold.Locker
	for _, account := range rand.Perm(accounts) {
		all = append(all, b.lock(account))
	}
	err = multilock.New(all...).Do(ctx, func(ctx context.Context) error {
		for account := range accounts {
			balance, err := b.Redis.Get(ctx, b.balance(account)).Int()
			if err != nil {
				return err
			}
			sum += balance
		}
		return nil
	})
	return sum, err
}

func main() { stage.Main("transfer", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	d, err := trade(ctx, env)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%d accounts open with %d in all.\ntransfers: %d made, %d refused for lack of funds\naudits: %v\n",
		accounts, total, d.made, tellers*rounds-d.made, d.audits)
	for _, sum := range d.audits {
		if sum != total {
			return fmt.Errorf("an audit found %d, and not %d", sum, total)
		}
	}
	return nil
}

// A day is how the trading went. Its last audit came after all transfers.
type day struct {
	made   int
	audits []int
}

func trade(ctx context.Context, env *stage.Env) (d day, err error) {
	started, err := env.Instances(instances)
	if err != nil {
		return d, err
	}
	first := bank{started[0], env.Key}
	for account := range accounts {
		if err := env.Redis.Set(ctx, first.balance(account), opening, 0).Err(); err != nil {
			return d, err
		}
	}
	var mu sync.Mutex // guards d
	audit := func(ctx context.Context, b bank) error {
		sum, err := b.audit(ctx)
		mu.Lock()
		defer mu.Unlock()
		d.audits = append(d.audits, sum)
		return err
	}
	err = stage.Crowd(ctx, tellers, func(ctx context.Context, teller int) error {
		b := bank{started[teller%instances], env.Key}
		for round := range rounds {
			pair := rand.Perm(accounts)
			err := b.transfer(ctx, pair[0], pair[1], 1+rand.N(opening/2))
			if err == nil {
				mu.Lock()
				d.made++
				mu.Unlock()
			} else if !errors.Is(err, errFunds) {
				return err
			}
			if round == teller%rounds {
				if err := audit(ctx, b); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err == nil {
		err = audit(ctx, first)
	}
	return d, err
}
