package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/keyhold-go/keyhold/internal/demo"
	"github.com/keyhold-go/keyhold/ratelimit"
)

func Example() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	limiter := ratelimit.New(kh, "rate:sms:alice", ratelimit.Window(2, time.Hour))
	for range 3 {
		result, err := limiter.Allow(ctx)
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(result.Allowed, result.Remaining, result.RetryAfter.Round(time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 1h0m0s
}

func ExampleLimiter_Wait() {
	kh, stop := demo.Client()
	defer stop()
	ctx := context.Background()

	// Fifty calls a second between all instances, one at a time.
	limiter := ratelimit.New(kh, "rate:partner-api", ratelimit.GCRA(50, time.Second, 1))
	began := time.Now()
	for range 6 {
		if _, err := limiter.Wait(ctx); err != nil {
			log.Print(err)
			return
		}
	}
	fmt.Println("paced:", time.Since(began) >= 100*time.Millisecond)
	// Output: paced: true
}

func ExampleMiddleware() {
	kh, stop := demo.Client()
	defer stop()
	login := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

	limit := ratelimit.Middleware(kh, "rate:login", ratelimit.GCRA(10, time.Hour, 2))
	handler := limit(login)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/login", nil))
		fmt.Println(w.Code, "Retry-After:", w.Header().Get("Retry-After") != "")
	}
	// Output:
	// 200 Retry-After: false
	// 200 Retry-After: false
	// 429 Retry-After: true
}
