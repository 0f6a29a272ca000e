// Command keyhold runs a command under a Redis lock, and shows and frees locks.
//
//	keyhold run nightly-backup -- ./backup.sh
//	keyhold ls
//	keyhold inspect nightly-backup
//	keyhold unlock nightly-backup
//	keyhold doctor
//
// docs/cli.md is its manual.
package main

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/keyhold-go/keyhold/cmd/keyhold/internal/job"
)

func main() {
	job.ServeGuard()
	logging.Disable() // what go-redis logs also comes back as an error
	cmd, err := newRoot().ExecuteC()
	os.Exit(report(cmd, err))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "keyhold",
		Short: "Run commands under Redis locks, and see and free those locks",
		Long: `Run commands under Redis locks, and see and free those locks.

The Redis is given by --redis or KEYHOLD_REDIS:
  HOST[:PORT]                                  a server, or any node of a cluster
  redis://[USER:PASSWORD@]HOST[:PORT][/DB]     the same; rediss:// for TLS
  unix:///run/redis.sock[?db=DB]               a socket
  redis://HOST,HOST,HOST                       several nodes of a cluster
  redis://HOST,HOST,HOST?master_name=NAME      sentinels`,
		Example: `  export KEYHOLD_REDIS=redis://cache.internal:6379
  keyhold run -n nightly-backup -- ./backup.sh
  keyhold ls 'order:*'
  keyhold unlock order:42`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		root.Version = info.Main.Version
	}
	at := newTarget(root.PersistentFlags())
	root.AddCommand(newRun(at), newLs(at), newInspect(at), newUnlock(at), newDoctor(at))
	// Left alone, help would repeat an unknown topic, password and all, and exit with 0.
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}
	return root
}

// say writes one line of keyhold's own to stderr.
func say(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "keyhold: "+escapeLine(fmt.Sprintf(format, args...)))
}
