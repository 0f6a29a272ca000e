package engine

import (
	"slices"
	"testing"
)

func TestErrandsDoNotWaitForTheMutexAndKeepTheirOrder(t *testing.T) {
	c, ran := idleClient(t), make(chan int, 4)
	c.locked(func() {
		for i := range 3 {
			c.soon(func() { ran <- i })
		}
		if len(ran) > 0 {
			t.Error("an errand ran while another had the mutex")
		}
	})
	c.soon(func() { ran <- 3 })
	if got := []int{<-ran, <-ran, <-ran, <-ran}; !slices.IsSorted(got) {
		t.Errorf("they ran in the order %v", got)
	}
}
