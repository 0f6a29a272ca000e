module github.com/keyhold-go/keyhold/leader/keyholdcron

go 1.26.0

require (
	github.com/go-co-op/gocron/v2 v2.12.1
	github.com/keyhold-go/keyhold v0.0.0-20270108161722-cefeb981e9d6
)

require (
	github.com/alicebob/gopher-json v0.0.0-20200520072559-a9ecdc9d1d3a // indirect
	github.com/alicebob/miniredis/v2 v2.30.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/jonboulle/clockwork v0.4.0 // indirect
	github.com/redis/go-redis/v9 v9.19.0 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/yuin/gopher-lua v0.0.0-20220504180219-658193537a64 // indirect
	go.uber.org/atomic v1.11.0 // indirect
	go.uber.org/multierr v1.10.0 // indirect
	go.uber.org/zap v1.27.0 // indirect
	golang.org/x/exp v0.0.0-20240613232115-7f521ea00fb8 // indirect
	golang.org/x/sync v0.7.0 // indirect
)

// Only this checkout sees the replacement. Elsewhere the version above applies, so it
// must name a commit that has every part of the library that this module uses.
replace github.com/keyhold-go/keyhold => ../..
