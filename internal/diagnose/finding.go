package diagnose

import "fmt"

// The levels that package keyhold publishes and documents.
const (
	Fine    = "fine"
	Warning = "warning"
	Unsafe  = "unsafe"
)

// The topics that package keyhold publishes and documents.
const (
	Connection  = "connection"
	Version     = "version"
	Role        = "role"
	Shards      = "shards"
	ReplicaAcks = "replica acks"
	Eviction    = "eviction"
	Memory      = "memory"
	Scripts     = "scripts"
	PubSub      = "pub/sub"
	Redisson    = "redisson"
)

// A Finding is an assessment of one topic for one server.
type Finding struct {
	Topic, Server string
	assessment
}

type assessment struct{ Level, Found, Cure string }

func fine(format string, args ...any) assessment {
	return assessment{Level: Fine, Found: fmt.Sprintf(format, args...)}
}

func warning(cure, format string, args ...any) assessment {
	return assessment{Warning, fmt.Sprintf(format, args...), cure}
}

func unsafe(cure, format string, args ...any) assessment {
	return assessment{Unsafe, fmt.Sprintf(format, args...), cure}
}
