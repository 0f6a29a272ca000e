package keyholdotel

import (
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/keyhold-go/keyhold"
)

type spans struct {
	tracer trace.Tracer
	open   sync.Map // the recording trace.Span of each *keyhold.Hold
}

func (s *spans) record(e keyhold.Event, attrs []attribute.KeyValue) {
	switch e.Type {
	case keyhold.EventAcquired, keyhold.EventRefused:
		attrs = append(attrs, nameKey.String(valid(e.Name)))
		// A call has no identity until it ends, so its span is made afterwards.
		now := time.Now()
		_, wait := s.tracer.Start(e.Context, "keyhold.wait", trace.WithTimestamp(now.Add(-e.Duration)), trace.WithAttributes(attrs...))
		end(wait, e, now)
		if e.Type == keyhold.EventAcquired {
			s.beginHold(e, attrs, now)
		}
	case keyhold.EventRenewalFailed:
		if hold, ok := s.open.Load(e.Hold); ok {
			hold.(trace.Span).AddEvent("renewal failed", trace.WithAttributes(attribute.String("exception.message", valid(e.Err.Error()))))
		}
	case keyhold.EventReleased, keyhold.EventLost:
		if hold, ok := s.open.LoadAndDelete(e.Hold); ok {
			end(hold.(trace.Span), e, time.Now())
		}
	}
}

func (s *spans) beginHold(e keyhold.Event, attrs []attribute.KeyValue, now time.Time) {
	_, hold := s.tracer.Start(e.Context, "keyhold.hold", trace.WithTimestamp(now), trace.WithAttributes(attrs...))
	if hold.IsRecording() {
		hold.SetAttributes(ownerKey.String(valid(e.Hold.Owner())), fenceKey.Int64(e.Hold.Fence()), depthKey.Int(e.Hold.Depth()))
		s.open.Store(e.Hold, hold)
	}
}

func end(span trace.Span, e keyhold.Event, now time.Time) {
	if span.IsRecording() {
		how := outcome(e)
		span.SetAttributes(outcomeKey.String(how))
		if failure, ok := errors.AsType[*keyhold.Error](e.Err); ok && failure.Holder != "" {
			span.SetAttributes(holderKey.String(valid(failure.Holder)))
		}
		// A busy lock is an answer, and a cancelled wait is the caller's choice.
		if e.Err != nil && how != "busy" && how != "canceled" {
			span.SetStatus(codes.Error, valid(e.Err.Error()))
		}
	}
	span.End(trace.WithTimestamp(now))
}
