package scenarios

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/sim"
	"github.com/keyhold-go/keyhold/rwlock"
)

func TestWritersKeepTheirShareOfAnOverloadedRWLock(t *testing.T) {
	bigScenario(t, sim.Config{}, func(t *testing.T, _ *sim.World, redis *sim.Service) {
		r, dice := &rush{t: t}, rand.New(rand.NewPCG(1, 2))
		r.addClients(redis, 4)
		writes := make([]bool, 997)
		for i := range writes {
			writes[i] = dice.IntN(2) == 0
		}
		meters := map[bool]*meter{false: newMeter(), true: newMeter()}
		offer(1500, settling+measuring, func(i int) {
			lock, write := rwlock.New(r.clients[i%len(r.clients)], "prices"), writes[i%len(writes)]
			side := lock.Read()
			if write {
				side = lock.Write()
			}
			if hold, err := side.Lock(t.Context(), keyhold.Wait(callerPatience)); err == nil {
				meters[write].count()
				time.Sleep(time.Millisecond)
				wantErr(t, hold.Unlock(), nil)
			}
		})
		if reads, writes := meters[false].goodput(), meters[true].goodput(); writes == 0 || writes < reads/4 {
			t.Errorf("%.0f reads and %.0f writes a second, where as many of each were asked for", reads, writes)
		}
	})
}

func TestALongReadCostsTheReadersOfACrowdOneShortWait(t *testing.T) {
	scenario(t, func(t *testing.T, w *sim.World, redis *sim.Service) {
		lock := rwlock.New(newClient(redis, "a"), "prices")
		w.Start(lock.Read()).Hold()
		writer := w.Start(lock.Write(), keyhold.Wait(time.Second))
		awaitWaiters(t, w, lock, 1)
		readers := make([]*sim.Attempt, 40)
		for i := range readers {
			readers[i] = w.Start(lock.Read())
		}
		wantFailure(t, writer, keyhold.ErrBusy)
		left := w.Now()
		for _, reader := range readers {
			reader.Hold()
		}
		if took := w.Now() - left; took > 150*time.Millisecond {
			t.Errorf("the readers were in %v after the writer had left", took)
		}
	})
}
