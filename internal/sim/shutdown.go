package sim

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// drainTime is longer than any call can stay on the wire.
const drainTime = time.Minute

// CloseClients closes every keyhold client, and returns the stack of each
// goroutine that is still in keyhold once no call can be on the wire.
func (w *World) CloseClients() (stacks []string) {
	for _, l := range w.allLinks() {
		_ = l.client.Close() // it is always nil
	}
	time.Sleep(drainTime)
	buffer := make([]byte, 64<<10)
	all := strings.Split(string(buffer[:runtime.Stack(buffer, true)]), "\n\n")
	bubble := bubbleName.FindString(all[0])
	return slices.DeleteFunc(all[1:], func(stack string) bool {
		return bubbleName.FindString(stack) != bubble || !inLibrary(stack)
	})
}

var bubbleName = regexp.MustCompile(`synctest bubble \d+`)

func inLibrary(stack string) bool {
	const module = "\ngithub.com/keyhold-go/keyhold"
	return strings.Count(stack, module) > strings.Count(stack, module+"/internal/sim")
}

func (w *World) allLinks() []*Link { return read(w, func() []*Link { return w.links }) }

// end stops every goroutine, as a bubble requires.
func (w *World) end() {
	for _, l := range w.allLinks() {
		_ = l.client.Close() // it is always nil
		_ = l.redis.Close()  // its connections cannot fail to close
	}
	time.Sleep(drainTime)
	close(w.over)
}
