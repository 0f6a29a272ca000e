package service

import (
	"testing"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/keyhold-go/keyhold/keyholdotel"
	"github.com/keyhold-go/keyhold/keyholdtest"
	"github.com/keyhold-go/keyhold/rlock"
)

func TestKeyholdotelMeasuresALock(t *testing.T) {
	reader := metric.NewManualReader()
	kh := keyholdtest.New(t, keyholdotel.Instrument(keyholdotel.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))))
	if _, err := rlock.New(kh, "order:42").Lock(t.Context()); err != nil {
		t.Fatal(err)
	}
	var got metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &got); err != nil || len(got.ScopeMetrics) == 0 {
		t.Fatalf("collected %+v, with error %v", got, err)
	}
}
