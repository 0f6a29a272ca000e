package main

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// heapInUse includes garbage that has yet to be collected, and no goroutine's stack.
func heapInUse() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64())
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	return heapInUse()
}

// watchHeap samples the heap until stop is called, which returns the most that it saw.
func watchHeap() (stop func() float64) {
	peak := make(chan float64)
	go func() {
		tick := time.NewTicker(10 * time.Millisecond)
		defer tick.Stop()
		for most := heapInUse(); ; most = max(most, heapInUse()) {
			select {
			case <-tick.C:
			case peak <- most:
				return
			}
		}
	}()
	return func() float64 { return max(<-peak, heapInUse()) }
}
