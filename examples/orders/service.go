package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/examples/internal/stage"
	"github.com/keyhold-go/keyhold/ratelimit"
	"github.com/keyhold-go/keyhold/rlock"
)

const (
	perMinute = 10
	payment   = 20 * time.Millisecond
)

// A service is one instance. Redis stands in for its database.
type service struct {
	stage.Instance
	key func(name string) string
}

// user stands in for authentication. A real service must not believe a header.
func user(r *http.Request) string { return r.Header.Get("User") }

func (s service) handler() http.Handler {
	limit := ratelimit.Middleware(s.Keyhold, "rate:orders", ratelimit.Window(perMinute, time.Minute),
		ratelimit.KeyBy(user), ratelimit.Timeout(10*time.Second))
	mux := http.NewServeMux()
	mux.Handle("POST /orders", limit(http.HandlerFunc(s.submit)))
	return mux
}

// submit answers 201 for a new order, and 200 with the same number for a repeat.
func (s service) submit(w http.ResponseWriter, r *http.Request) {
	form := r.Header.Get("Idempotency-Key") // made when the form was shown
	if user(r) == "" || form == "" || len(user(r))+len(form) > 200 {
		http.Error(w, "User and Idempotency-Key are required, of 200 bytes at most", http.StatusBadRequest)
		return
	}
	order, created, err := s.placeOnce(r.Context(), fmt.Sprintf("%q:%q", user(r), form))
	switch {
	case errors.Is(err, keyhold.ErrBusy):
		http.Error(w, "this order is still being placed", http.StatusConflict)
		return
	case err != nil:
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	case created:
		w.WriteHeader(http.StatusCreated)
	}
	fmt.Fprint(w, order)
}

// placeOnce needs both the lock and the record: the lock stops a click that
// comes during the first, and the record one that comes after it.
func (s service) placeOnce(ctx context.Context, submission string) (order int64, created bool, err error) {
	record := s.key("order:" + submission)
	err = rlock.New(s.Keyhold, "lock:order:"+submission).Do(ctx, func(ctx context.Context) error {
		if order, err = s.Redis.Get(ctx, record).Int64(); !errors.Is(err, redis.Nil) {
			return err
		}
		// An order that has been paid for is recorded even if the browser has gone.
		ctx = context.WithoutCancel(ctx)
		if order, err = s.charge(ctx); err != nil {
			return err
		}
		created = true
		return s.Redis.Set(ctx, record, order, 24*time.Hour).Err()
	}, keyhold.Wait(20*time.Second))
	return order, created, err
}

// charge stands in for taking the payment, and returns the order's number.
func (s service) charge(ctx context.Context) (int64, error) {
	time.Sleep(payment)
	return s.Redis.Incr(ctx, s.key("charges")).Result()
}
