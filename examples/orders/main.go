// Orders is an HTTP service, on several instances, in which a double-clicked
// submit makes one order and each user has a rate limit. It plays its own
// customers, and fails if one is charged twice or gets past the limit.
//
//	go run ./examples/orders [-redis URL]
package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"

	"github.com/keyhold-go/keyhold/examples/internal/stage"
)

const (
	instances = 3
	customers = 20
	flood     = 25 // different orders from one more user
)

// An outcome counts the responses and what they led to.
type outcome struct {
	created, repeated, limited int
	mismatched                 int // double clicks that were shown two order numbers
	charges                    int
}

var expected = outcome{created: customers + perMinute, repeated: customers, limited: flood - perMinute, charges: customers + perMinute}

func main() { stage.Main("orders", run) }

func run(ctx context.Context, env *stage.Env, out io.Writer) error {
	fmt.Fprintf(out, "%d customers double-click, and one user sends %d orders against a limit of %d a minute.\n", customers, flood, perMinute)
	got, err := shop(ctx, env)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "201 Created: %d\n200 OK, the same order again: %d\n429 Too Many Requests: %d\ncharges: %d\n",
		got.created, got.repeated, got.limited, got.charges)
	if got != expected {
		return fmt.Errorf("got %+v, want %+v", got, expected)
	}
	return nil
}

func shop(ctx context.Context, env *stage.Env) (got outcome, err error) {
	started, err := env.Instances(instances)
	if err != nil {
		return got, err
	}
	var servers []*httptest.Server
	for _, in := range started {
		server := httptest.NewServer(service{Instance: in, key: env.Key}.handler())
		defer server.Close()
		servers = append(servers, server)
	}
	var mu sync.Mutex // guards got and shown
	shown := map[string]string{}
	err = stage.Crowd(ctx, 2*customers+flood, func(ctx context.Context, i int) error {
		who, form := "customer-"+strconv.Itoa(i/2), "cart"
		if i >= 2*customers {
			who, form = "flooder", strconv.Itoa(i)
		}
		status, order, err := post(ctx, servers[i%instances], who, form)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		switch status {
		case http.StatusCreated:
			got.created++
		case http.StatusOK:
			got.repeated++
		case http.StatusTooManyRequests:
			got.limited++
		default:
			return fmt.Errorf("status %d: %s", status, order)
		}
		if earlier, ok := shown[who+form]; ok && earlier != order {
			got.mismatched++
		}
		shown[who+form] = order
		return nil
	})
	if err != nil {
		return got, err
	}
	got.charges, err = env.Redis.Get(ctx, env.Key("charges")).Int()
	return got, err
}

func post(ctx context.Context, server *httptest.Server, who, form string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders", nil)
	if err != nil {
		return 0, "", err
	}
	request.Header.Set("User", who)
	request.Header.Set("Idempotency-Key", form)
	response, err := server.Client().Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}
