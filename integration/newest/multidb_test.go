package newest_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold"
)

// The oldest supported go-redis has no MultiDBClient, so only this module can name it.
func TestAMultiDBClientIsRefused(t *testing.T) {
	multi := new(redis.MultiDBClient)
	for _, rdb := range []redis.UniversalClient{multi, struct{ *redis.MultiDBClient }{multi}} {
		if _, err := keyhold.New(rdb); !errors.Is(err, keyhold.ErrInvalid) || !strings.Contains(err.Error(), "MultiDBClient") {
			t.Errorf("New(%T) returned %v", rdb, err)
		}
	}
}
