package main

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// A naming gives a worker the name for each of its cycles. Workers that may meet
// on a name get the same seat with it: a number below seats or the worker's own.
type naming func(worker int) func() (name string, seat int)

const (
	seats   = 1000
	hotName = "lock:hot"
)

func oneName(int) func() (string, int) {
	return func() (string, int) { return hotName, 0 }
}

// nameEach gives each worker one name, padded to at least length bytes.
func nameEach(length int) naming {
	return func(worker int) func() (string, int) {
		name := "lock:order:" + strconv.Itoa(worker)
		name += strings.Repeat("x", max(0, length-len(name)))
		return func() (string, int) { return name, worker }
	}
}

func freshNames(worker int) func() (string, int) {
	prefix, n := "lock:order:"+strconv.Itoa(worker)+":", 0
	return func() (string, int) {
		n++
		return prefix + strconv.Itoa(n), worker
	}
}

// skewedNames draws from a Zipf distribution, the same draws for every library.
func skewedNames(worker int) func() (string, int) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(uint64(worker), 0)), 1.1, 1, seats-1)
	return func() (string, int) {
		seat := int(zipf.Uint64())
		return "lock:item:" + strconv.Itoa(seat), seat
	}
}

// partNames derives the names of a multi-lock.
func partNames(name string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = name + ":" + strconv.Itoa(i)
	}
	return names
}
