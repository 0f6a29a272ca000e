// Package keyholdotel reports a keyhold client's locks to OpenTelemetry: metrics,
// and a span for each wait and each hold, under the span of Lock's context.
//
// A lock's name is on its spans, but on no metric unless [WithGroup] puts it
// there. docs/observability.md lists the instruments and attributes.
package keyholdotel

import (
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyhold-go/keyhold"
)

const scope = "github.com/keyhold-go/keyhold/keyholdotel"

const (
	kindKey    attribute.Key = "keyhold.kind"
	groupKey   attribute.Key = "keyhold.group"
	outcomeKey attribute.Key = "keyhold.outcome"
	nameKey    attribute.Key = "keyhold.name"
	ownerKey   attribute.Key = "keyhold.owner"
	holderKey  attribute.Key = "keyhold.holder"
	fenceKey   attribute.Key = "keyhold.fence"
	depthKey   attribute.Key = "keyhold.depth"
)

// An Option configures [Instrument].
type Option func(*config)

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	group   func(name string) string
}

// WithMeterProvider sets where metrics go. The default, and what nil stands for,
// is the global provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.meters = p } }

// WithTracerProvider sets where spans go. The default, and what nil stands for,
// is the global provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(c *config) { c.tracers = p } }

// WithGroup adds group(name) to every metric and span, as keyhold.group, unless it
// is empty. Each value is a time series, so there should be few. group is called
// from many goroutines, and must always give one name the same value.
func WithGroup(group func(name string) string) Option { return func(c *config) { c.group = group } }

// Instrument returns the option for [keyhold.New] that reports the client's locks.
// One such option may serve several clients. If an instrument cannot be made,
// the error goes to [otel.Handle], and locks work as ever.
func Instrument(opts ...Option) keyhold.ClientOption {
	var c config
	for _, opt := range opts {
		if opt != nil {
			opt(&c)
		}
	}
	if c.meters == nil {
		c.meters = otel.GetMeterProvider()
	}
	if c.tracers == nil {
		c.tracers = otel.GetTracerProvider()
	}
	m, err := newMetrics(c.meters.Meter(scope))
	if err != nil {
		otel.Handle(err)
	}
	s := &spans{tracer: c.tracers.Tracer(scope)}
	return keyhold.WithObserver(func(e keyhold.Event) {
		if e.Type == keyhold.EventRenewed {
			return
		}
		attrs := append(make([]attribute.KeyValue, 0, 8), kindKey.String(e.Kind))
		if c.group != nil {
			if group := c.group(e.Name); group != "" {
				attrs = append(attrs, groupKey.String(valid(group)))
			}
		}
		m.record(e, attrs)
		s.record(e, attrs)
	})
}

// failures are the outcomes of a refusal. A wait that its context ended may also
// match ErrBusy or ErrUnavailable, and an outage is the one to hear of.
var failures = []struct {
	err     error
	outcome string
}{
	{keyhold.ErrUnavailable, "unavailable"},
	{keyhold.ErrLost, "lost"},
	{keyhold.ErrClosed, "closed"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "deadline"},
	{keyhold.ErrBusy, "busy"},
	{keyhold.ErrWrongKind, "wrong_kind"},
}

// outcome names how a wait or a hold ended.
func outcome(e keyhold.Event) string {
	switch {
	case e.Type == keyhold.EventAcquired:
		return "acquired"
	case e.Type == keyhold.EventReleased && e.Err == nil:
		return "released"
	case e.Type == keyhold.EventReleased:
		return "unconfirmed"
	}
	for _, f := range failures {
		if errors.Is(e.Err, f.err) {
			return f.outcome
		}
	}
	return "invalid"
}

// valid replaces what is not UTF-8, which would make an exporter drop its whole batch.
func valid(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
