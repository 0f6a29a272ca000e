package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/bridge"
	"github.com/keyhold-go/keyhold/internal/engine"
)

func newUnlock(at target) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "unlock NAME",
		Short: "Take a lock from its holders, and let the next waiter in",
		Long: `Take a lock from its holders, and let the next waiter in.

It shows the holders, asks, and frees only those that it showed. A holder that is
alive finds out at its next renewal, so until then two may be at work. If you can,
stop the holder instead.`,
		Example: `  keyhold unlock order:42
  keyhold unlock --yes order:42    # in a script`,
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return onOneLock(cmd, at, func(l lock) error {
		out := cmd.OutOrStdout()
		if !yes && l.held() {
			out = cmd.ErrOrStderr() // with the question
		}
		if err := writeLock(out, l); err != nil || !l.held() {
			return err
		}
		if !yes {
			if err := confirm(l); err != nil {
				return err
			}
		}
		return evict(cmd, l)
	})
}

func confirm(l lock) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return exitf(exitUsage, "nothing was freed: there is no terminal to ask on, so pass --yes")
	}
	fmt.Fprintf(os.Stderr, "\nA holder that is alive works on until its next renewal. Free %s? [y/N] ", quote(l.Name))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input is a no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return exitf(exitFailure, "nothing was freed")
	}
	return nil
}

func evict(cmd *cobra.Command, l lock) error {
	freed, others, err := release(cmd.Context(), l)
	switch {
	case err != nil:
		return bridge.Root.Fail("unlock", l.Name, err)
	case freed > 0:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Freed %s (holders removed: %d of %d).\n", quote(l.Name), freed, len(l.Holders))
	case len(others) > 0:
		err = exitf(exitBusy, "nothing was freed: %q has changed hands, and is now held by %s", l.Name, who(others[0].Owner))
	default:
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s was released in the meantime.\n", quote(l.Name))
	}
	return err
}

// release removes the holders of l by their owners. ForceUnlock would remove
// whoever holds by now.
func release(ctx context.Context, l lock) (freed int, others []keyhold.Holder, err error) {
	target, _, _ := bridge.Root.Identify(l.locker)
	stored := target.(*engine.Lock)
	now, err := bridge.Root.Admin(stored).Inspect(ctx)
	if err != nil {
		return 0, nil, err
	}
	wasShown := make(map[string]bool, len(l.Holders))
	for _, h := range l.Holders {
		wasShown[h.Owner] = true
	}
	var shown []keyhold.Holder
	for _, e := range now.Holders {
		if wasShown[e.Owner] {
			shown = append(shown, e)
		} else {
			others = append(others, e)
		}
	}
	freed, err = bridge.Root.Evict(ctx, stored, shown)
	return freed, others, err
}
