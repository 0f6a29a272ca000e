// Package chaos is the fault-injection run. It has only tests, and they need Linux.
//
//	KEYHOLD_CHAOS_TIME  how long to go on, such as 20m; unset, one short round of each topology
//	KEYHOLD_CHAOS_SEED  the seed of the first round, which the others count up from; unset, random
//
// A round starts one deployment (a lone server, a primary with a replica, Sentinel
// or Cluster), three more servers for redlock, and four worker processes that
// contend for every kind of lock. Its seed picks the topology, the order and the
// sizes of the faults, and the workers' choices. It does not fix their timing, so
// a violation may take several tries to repeat. A round that fails keeps its
// histories and logs, and says where.
//
// # What is checked
//
// A hold lasts from the first to the last instant at which its Err was seen to be
// nil, each read from CLOCK_MONOTONIC before the call and written to a file at
// once. Porcupine checks each lock's holds against a model of its kind: who may be
// in together, fences that rise, and a downgrade with no gap. Every exclusive
// holder also increments a register that refuses old fences, and writes even if it
// has lost the lock: no update may be lost, and no live holder refused. Every kind
// must be granted while the faults go on. Afterwards each worker must get every
// lock, no key may be left but fence counters, and TryLock must succeed.
//
// # Which schedules are fair
//
// Exclusion is promised only while Redis keeps what it confirmed. Anything may be
// done to a worker or its links at any time. The servers are spared the following,
// each of which can give two holders whatever a client does:
//
//   - Losing a primary that has no online replica, or has had one only for a moment.
//     Replicas are in step for longer than a lease before each failover, so that
//     every client has noticed them.
//   - Promoting a replica that lacks a confirmed write. A primary's only replica is
//     cut off and then promoted, but it stays online, so nothing is confirmed meanwhile.
//   - Two primaries at once. The old one is killed or refuses writes before the new
//     one is promoted, and no pause of a primary is long enough to start a failover.
//   - A primary that returns empty while a lease that it granted is running. The lone
//     server stays down for longer than any lease.
//   - A redlock server that returns empty while a hold needs it for a bare majority.
//     Only one is lost at a time. It returns once the other two agree on each lock,
//     or every lease has run out.
//   - A failover in the middle of a slot migration, since MIGRATE waits for no replica.
//
// All servers share one clock, which is never stepped. Sentinel and Cluster take
// longer to replace a crashed primary than a lease lasts here, so it is the planned
// failovers and the promotion by hand that holds live through.
package chaos
