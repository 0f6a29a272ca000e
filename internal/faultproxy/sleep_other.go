//go:build !linux

package faultproxy

import "time"

// shortSleeper sleeps on Go's own timers.
type shortSleeper struct{}

func (shortSleeper) sleep(d time.Duration) { time.Sleep(d) }
func (shortSleeper) close()                {}
