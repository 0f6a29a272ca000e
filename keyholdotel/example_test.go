package keyholdotel_test

import (
	"context"
	"fmt"
	"strings"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/keyholdotel"
	"github.com/keyhold-go/keyhold/rlock"
)

func Example() {
	recorder := tracetest.NewSpanRecorder()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	telemetry := keyholdotel.Instrument(keyholdotel.WithTracerProvider(tracers))
	kh, stop := demo.Client(telemetry) // keyhold.New(rdb, telemetry)
	defer stop()

	ctx, checkout := tracers.Tracer("shop").Start(context.Background(), "checkout")
	err := rlock.New(kh, "order:42").Do(ctx, func(context.Context) error { return nil })
	fmt.Println(err)
	for _, span := range recorder.Ended() {
		fmt.Println(span.Name(), "under checkout:", span.Parent().Equal(checkout.SpanContext()))
	}
	// Output:
	// <nil>
	// keyhold.wait under checkout: true
	// keyhold.hold under checkout: true
}

func ExampleWithGroup() {
	reader := sdkmetric.NewManualReader()
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	telemetry := keyholdotel.Instrument(
		keyholdotel.WithMeterProvider(meters),
		keyholdotel.WithGroup(func(name string) string {
			group, _, _ := strings.Cut(name, ":") // "order:42" counts as "order"
			return group
		}),
	)
	kh, stop := demo.Client(telemetry) // keyhold.New(rdb, telemetry)
	defer stop()

	ctx := context.Background()
	for _, name := range []string{"order:1", "order:2"} {
		if err := rlock.New(kh, name).Do(ctx, func(context.Context) error { return nil }); err != nil {
			fmt.Println(err)
		}
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		fmt.Println(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "keyhold.acquisitions" {
			point := m.Data.(metricdata.Sum[int64]).DataPoints[0]
			group, _ := point.Attributes.Value("keyhold.group")
			fmt.Println(m.Name, group.AsString(), point.Value)
		}
	}
	// Output:
	// keyhold.acquisitions order 2
}
