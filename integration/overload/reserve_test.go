package overload

import (
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/keyhold-go/keyhold/integration/rig"
	"github.com/keyhold-go/keyhold/integration/testenv"
	"github.com/keyhold-go/keyhold/rlock"
)

// onePool gives pipelines no pool of their own, as in the oldest supported go-redis.
func onePool(clientName string) testenv.ClientOption {
	return func(o *redis.UniversalOptions) {
		o.PoolSize, o.ClientName = poolSize, clientName
		if field := reflect.ValueOf(o).Elem().FieldByName("PipelinePoolSize"); field.IsValid() {
			field.SetInt(-1)
		}
	}
}

// The client has measured no round trip yet, so the reserve's trial knows nothing of the link.
func TestANewFarClientGetsPastAPoolThatIsAlreadyFull(t *testing.T) {
	t.Parallel()
	d, clientName := testenv.Shared(t, testenv.SingleTopology), uuid.NewString()
	rdb, proxy := testenv.ProxiedClient(t, d, onePool(clientName))
	fillPool(t, d, rdb, clientName)
	proxy.SetDelay(150 * time.Millisecond)

	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	hold, err := rlock.New(rig.On(t, rdb), rig.Name()).Lock(ctx)
	rig.Is(t, err, nil)
	rig.Is(t, hold.Unlock(), nil)
}
