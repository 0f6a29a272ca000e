// Package keyhold provides distributed locks on Redis and Valkey.
//
// Make one [Client] for the process from your own go-redis client, and a lock
// from one of the packages below. Every lock is a [Locker].
//
//	kh, err := keyhold.New(rdb)
//	...
//	defer kh.Close()
//
//	err = rlock.New(kh, "lock:order:42").Do(ctx, func(ctx context.Context) error {
//		return save(ctx, order) // ctx ends if the lock is lost
//	}, keyhold.Wait(3*time.Second))
//
// The locks are:
//
//   - rlock: reentrant and exclusive; the fastest, and the one to start with
//   - fairlock: the same, in strict arrival order
//   - rwlock: many readers or one writer
//   - semaphore: up to n holders, with weights
//   - multilock: all or nothing over several locks
//   - redlock: a majority of independent servers
//
// A [Hold] is renewed for as long as the process lives, and frees itself within
// its lease if the process dies. It can still be lost, to a long pause or a long
// outage. Work under a lock should therefore honour [Hold.Context], and a store
// that must never take a late write should check [Hold.Fence].
//
// Go has no goroutine identity, so re-entry goes by context: locking again with
// the hold's context re-enters, and locking with any other context contends.
//
// Package keyholdtest gives unit tests a Client that needs no Redis.
package keyhold
