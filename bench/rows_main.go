package main

import "time"

var (
	solo  = load{goroutines: 1, names: nameEach(0)}
	many  = load{goroutines: 256, names: nameEach(0)}
	hot   = load{clients: 4, goroutines: 1000, names: oneName}
	fleet = load{clients: 32, goroutines: 32, names: oneName, link: far}
)

// with returns a changed copy of the load.
func (l load) with(change func(*load)) load {
	change(&l)
	return l
}

func (l load) over(via link) load { return l.with(func(l *load) { l.link = via }) }
func (l load) of(n int) load      { return l.with(func(l *load) { l.goroutines = n }) }

// toPeers is a goal for the ratio to the best of the three peers.
func toPeers(m *metric, target float64) goal {
	return goal{metric: m, against: lockPeers, target: target}
}

// grouped puts rows in a group, with rounds of the given length unless they have their own.
func grouped(group string, length float64, rows []row) []row {
	for i := range rows {
		if rows[i].group = group; rows[i].length == 0 {
			rows[i].length = length
		}
	}
	return rows
}

func mainRows() []row {
	return grouped("main", 1, []row{{
		name: "solo", title: "solo: 1 goroutine",
		runs:  append(solo.versus(ours{}), solo.by(twoHandedPings)...),
		goals: []goal{toPeers(rate, 0.8), {metric: rate, against: []string{handedPings}, target: noTarget}},
	}, {
		name: "solo-far", title: "solo, far", length: 0.5,
		runs: append(solo.over(far).versus(ours{}), solo.over(far).by(twoPings)...),
		goals: []goal{
			toPeers(rate, noTarget),
			{metric: period, against: []string{libPing}, target: 1.05},
		},
	}, {
		name: "many", title: "many: 256 goroutines, a name each",
		runs: many.versus(ours{}),
		goals: []goal{
			toPeers(rate, 2),
			{what: "cycles, peers without a flush delay", metric: rate, against: []string{libRedsync, libRedislock, undelayed}, target: noTarget},
		},
	}, {
		name: "hot", title: "hot: 4 clients x 250 goroutines, one name",
		runs:  hot.versus(ours{}),
		goals: []goal{toPeers(rate, 20), toPeers(worstWait, 0.1)},
	}, {
		name: "hot-far", title: "hot, far, 1 ms of work",
		runs:  hot.over(far).with(func(l *load) { l.work = time.Millisecond }).versus(ours{}),
		goals: []goal{toPeers(rate, 4), toPeers(workTime, noTarget)},
	}, {
		name: "fleet", title: "fleet: 32 clients x 1 goroutine, one name, far", length: 1.5,
		runs:  fleet.versus(ours{}),
		goals: []goal{toPeers(rate, 1.6), toPeers(worstWait, 0.25)},
	}})
}
