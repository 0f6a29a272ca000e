package keyholdotel

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/keyhold-go/keyhold"
)

// buckets run from one round trip to a nightly job. The SDK's own are meant for milliseconds.
var buckets = []float64{.0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600}

type metrics struct {
	waitTime, holdTime                    metric.Float64Histogram
	waiters, holds                        metric.Int64UpDownCounter
	acquisitions, renewalFailures, losses metric.Int64Counter
}

// newMetrics returns instruments that are safe to use even with an error.
func newMetrics(meter metric.Meter) (*metrics, error) {
	var errs []error
	histogram := func(name, about string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithDescription(about), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(buckets...))
		errs = append(errs, err)
		return cmp.Or[metric.Float64Histogram](h, noop.Float64Histogram{})
	}
	level := func(name, unit, about string) metric.Int64UpDownCounter {
		c, err := meter.Int64UpDownCounter(name, metric.WithDescription(about), metric.WithUnit(unit))
		errs = append(errs, err)
		return cmp.Or[metric.Int64UpDownCounter](c, noop.Int64UpDownCounter{})
	}
	counter := func(name, unit, about string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithDescription(about), metric.WithUnit(unit))
		errs = append(errs, err)
		return cmp.Or[metric.Int64Counter](c, noop.Int64Counter{})
	}
	m := &metrics{
		waitTime:        histogram("keyhold.wait.duration", "Time from asking for a lock to getting it or giving up."),
		holdTime:        histogram("keyhold.hold.duration", "Time from getting a lock to releasing or losing it."),
		waiters:         level("keyhold.waiters", "{call}", "Calls that are waiting for a lock now."),
		holds:           level("keyhold.holds", "{hold}", "Holds that are open now."),
		acquisitions:    counter("keyhold.acquisitions", "{call}", "Calls for a lock that have ended, by outcome."),
		renewalFailures: counter("keyhold.renewal.failures", "{renewal}", "Renewals that failed and are tried again."),
		losses:          counter("keyhold.losses", "{hold}", "Holds that were lost before Unlock."),
	}
	return m, errors.Join(errs...)
}

func (m *metrics) record(e keyhold.Event, attrs []attribute.KeyValue) {
	// Old versions of the SDK drop a measurement whose context has ended.
	ctx, lock := context.WithoutCancel(e.Context), metric.WithAttributes(attrs...)
	ending := func() metric.MeasurementOption {
		return metric.WithAttributes(append(attrs, outcomeKey.String(outcome(e)))...)
	}
	switch e.Type {
	case keyhold.EventWaiting:
		m.waiters.Add(ctx, 1, lock)
	case keyhold.EventAcquired, keyhold.EventRefused:
		ended := ending()
		m.waiters.Add(ctx, -1, lock)
		m.acquisitions.Add(ctx, 1, ended)
		m.waitTime.Record(ctx, e.Duration.Seconds(), ended)
		if e.Type == keyhold.EventAcquired {
			m.holds.Add(ctx, 1, lock)
			// An alert on an increase misses a series that starts at 1.
			m.losses.Add(ctx, 0, lock)
			m.renewalFailures.Add(ctx, 0, lock)
		}
	case keyhold.EventRenewalFailed:
		m.renewalFailures.Add(ctx, 1, lock)
	case keyhold.EventReleased, keyhold.EventLost:
		m.holds.Add(ctx, -1, lock)
		m.holdTime.Record(ctx, e.Duration.Seconds(), ending())
		if errors.Is(e.Err, keyhold.ErrLost) {
			m.losses.Add(ctx, 1, lock)
		}
	}
}
