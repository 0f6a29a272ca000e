package main

// shapeRows vary the many and hot workloads one way at a time. They have no
// targets: they show whether the speed is particular to the main rows.
func shapeRows() []row {
	shape := func(name, title string, l load, o ours) row {
		r := row{name: name, title: title, runs: l.versus(o), goals: []goal{toPeers(rate, noTarget)}}
		if l.clients > 1 {
			r.goals = append(r.goals, toPeers(worstWait, noTarget))
		}
		if l.goroutines > hot.goroutines {
			r.length = 1 // so many take a while to start, and then move in waves
		}
		return r
	}
	named := func(names naming) load { return many.with(func(l *load) { l.names = names }) }
	given := func(kind contexts) load { return many.with(func(l *load) { l.contexts = kind }) }
	pair := hot.of(2).with(func(l *load) { l.clients = 2 })
	skewed := named(skewedNames).with(func(l *load) { l.clients = 4 })
	return grouped("shapes", 0.25, []row{
		shape("many-2", "many, 2 goroutines", many.of(2), ours{}),
		shape("many-8", "many, 8 goroutines", many.of(8), ours{}),
		shape("many-5000", "many, 5,000 goroutines", many.of(5000), ours{}),
		shape("hot-2", "hot, 2 clients x 1 goroutine", pair, ours{}),
		shape("hot-8", "hot, 4 clients x 2 goroutines", hot.of(8), ours{}),
		shape("hot-5000", "hot, 4 clients x 1,250 goroutines", hot.of(5000), ours{}),
		shape("long-names", "many, names of 1,024 bytes", named(nameEach(1024)), ours{}),
		shape("fresh-names", "many, a new name every cycle", named(freshNames), ours{}),
		shape("skewed", "4 clients x 64 goroutines, 1,000 names, Zipf 1.1", skewed, ours{}),
		shape("plain-context", "many, context.Background", given(plain), ours{}),
		shape("request-context", "many, a new deadline every cycle", given(perCycle), ours{}),
		shape("trylock", "many, TryLock", many, ours{call: callTryLock}),
		shape("do", "many, Do", many, ours{call: callDo}),
	})
}
