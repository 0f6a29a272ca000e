// Package newest pins the newest version of everything that the library and its
// add-ons require. A workspace uses the highest version that any of its modules
// asks for, so with go.work the tests run on these, and with GOWORK=off on the
// oldest supported ones.
package newest

// Without these imports, go mod tidy would drop the pins.
import (
	_ "github.com/alicebob/miniredis/v2"    // the library
	_ "github.com/go-co-op/gocron/v2"       // keyholdcron
	_ "github.com/google/uuid"              // the library
	_ "github.com/redis/go-redis/v9"        // the library
	_ "go.opentelemetry.io/otel/sdk/metric" // keyholdotel
	_ "go.uber.org/zap"                     // the library
	_ "golang.org/x/sync/errgroup"          // the library
)
