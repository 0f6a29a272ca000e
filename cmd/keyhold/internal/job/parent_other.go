//go:build unix && !linux

package job

import (
	"os"
	"syscall"
)

// adopt leaves orphans to init, and the command's death to the guard.
func adopt(*syscall.SysProcAttr) {}

func executable() (string, error) { return os.Executable() }
