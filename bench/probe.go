package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/rlock"
)

// A probe is a small call whose time shows how a client is doing.
type probe func(context.Context) error

// freeCycle locks and unlocks a name that nobody else wants.
func freeCycle(c *keyhold.Client) probe { return freeCycleBy(callLock, c) }

func freeCycleBy(how call, c *keyhold.Client) probe {
	return func(ctx context.Context) error {
		return (&ours{call: how}).cycle(ctx, rlock.New(c, "lock:free:"+rand.Text()), func() {})
	}
}

func (p probe) time(ctx context.Context) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return timed(func() error { return p(ctx) })
}

// A comparison is a probe's time on a client under strain, beside that on a calm one.
type comparison struct{ calm, usual, worst, ratio *metric }

func newComparison(name string) comparison {
	return comparison{
		calm:  &metric{name: name + ": median on a calm client", format: seconds},
		usual: &metric{name: name + ": median", format: seconds},
		worst: &metric{name: name + ": slowest", format: seconds},
		ratio: &metric{name: name + ": median against calm", format: times},
	}
}

// slack is how much slower than on a calm client still counts as normal.
const slack = 1.5

// goals bound the slowest probe too, since a stall delays only one and leaves the median alone.
func (c comparison) goals(slowest float64) []goal {
	return append(reported(c.calm, c.usual), goal{metric: c.ratio, target: slack}, goal{metric: c.worst, target: slowest})
}

// compare has the two probes take turns for d, so that both meet the same
// machine and the same server.
func (t *trial) compare(ctx context.Context, c comparison, d time.Duration, calm, strained probe) error {
	var took [2][]float64
	for end := time.Now().Add(d); len(took[0]) == 0 || time.Now().Before(end); {
		for i, p := range []probe{calm, strained} {
			time.Sleep(5 * time.Millisecond)
			seconds, err := p.time(ctx)
			if err != nil {
				return err
			}
			took[i] = append(took[i], seconds)
		}
	}
	t.values[c.calm], t.values[c.usual], t.values[c.worst] = median(took[0]), median(took[1]), slices.Max(took[1])
	t.values[c.ratio] = t.values[c.usual] / t.values[c.calm]
	return nil
}

// normal returns the most seconds that count as normal for a probe, whose client must be calm.
func (p probe) normal(ctx context.Context) (float64, error) {
	const jitter = 0.005 // of the scheduler, which dwarfs a round trip on loopback
	took := make([]float64, 3)
	for i := range took {
		var err error
		if took[i], err = p.time(ctx); err != nil {
			return 0, err
		}
	}
	return slack*median(took) + jitter, nil
}

// recovery returns the seconds from now to the start of the first stretch of
// normal probes that is three probes and at least steady long.
func (p probe) recovery(ctx context.Context, normal float64, steady time.Duration) (float64, error) {
	began := time.Now()
	since, probes := began, 0
	for probes < 3 || time.Since(since) < steady {
		took, err := p.time(ctx)
		if probes++; err != nil || took > normal {
			since, probes = time.Now(), 0
		}
		if since.Sub(began) > callLimit {
			return 0, fmt.Errorf("not back to normal after %v: %w", callLimit, context.DeadlineExceeded)
		}
		if err := pause(ctx, steady/10); err != nil {
			return 0, err
		}
	}
	return since.Sub(began).Seconds(), nil
}
