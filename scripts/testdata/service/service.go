// Package service stands for a service that has not upgraded anything for a while.
package service

import (
	_ "github.com/go-co-op/gocron/v2"
	_ "github.com/google/uuid"
	_ "github.com/redis/go-redis/v9"
	_ "go.opentelemetry.io/otel/sdk/metric"
	_ "go.uber.org/zap"
	_ "golang.org/x/sync/errgroup"
)
