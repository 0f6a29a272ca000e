module github.com/keyhold-go/keyhold

go 1.26.0

require (
	github.com/alicebob/miniredis/v2 v2.30.0
	github.com/google/uuid v1.2.0
	github.com/redis/go-redis/v9 v9.19.0
	github.com/yuin/gopher-lua v0.0.0-20220504180219-658193537a64
	go.uber.org/zap v1.27.0
	golang.org/x/sync v0.1.0
)

require (
	github.com/alicebob/gopher-json v0.0.0-20200520072559-a9ecdc9d1d3a // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	go.uber.org/multierr v1.10.0 // indirect
)
