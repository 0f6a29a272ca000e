package faultproxy

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

// shortSleeper sleeps on a timerfd. In an idle process Go's own timers round up
// to a whole millisecond, which would add up to 100% to a 1 ms delay.
type shortSleeper struct {
	fd   uintptr
	file *os.File
}

func (s *shortSleeper) sleep(d time.Duration) {
	if d > 0 && !s.sleepOnTimer(d) {
		time.Sleep(d)
	}
}

func (s *shortSleeper) sleepOnTimer(d time.Duration) bool {
	const clockMonotonic = 1
	if s.file == nil {
		fd, _, errno := syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, clockMonotonic, syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
		if errno != 0 {
			return false
		}
		s.fd, s.file = fd, os.NewFile(fd, "timerfd")
	}
	spec := struct{ interval, value syscall.Timespec }{value: syscall.NsecToTimespec(int64(d))}
	_, _, errno := syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, s.fd, 0, uintptr(unsafe.Pointer(&spec)), 0, 0, 0)
	if errno != 0 {
		return false
	}
	var expirations [8]byte
	_, err := s.file.Read(expirations[:])
	return err == nil
}

func (s *shortSleeper) close() {
	if s.file != nil {
		s.file.Close()
	}
}
