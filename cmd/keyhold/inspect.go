package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/internal/keys"
)

func newInspect(at target) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect NAME",
		Short: "Show one lock, with its holders and its queue",
		Example: `  keyhold inspect order:42
  keyhold inspect --json order:42`,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return onOneLock(cmd, at, func(l lock) error {
		if asJSON {
			return writeJSON(cmd.OutOrStdout(), l.json())
		}
		return writeLock(cmd.OutOrStdout(), l)
	})
}

// onOneLock makes cmd take a name, and hands act what Redis has under it.
func onOneLock(cmd *cobra.Command, at target, act func(lock) error) *cobra.Command {
	var name string
	quoted := cmd.Flags().Bool("quoted", false, "NAME is in quotes and has escapes, as ls prints it")
	cmd.ValidArgsFunction = at.completeName
	cmd.Args = func(_ *cobra.Command, args []string) (err error) {
		if len(args) != 1 {
			return fmt.Errorf("expected one lock's name, and got %d arguments", len(args))
		}
		if name = args[0]; *quoted {
			if name, err = strconv.Unquote(name); err != nil {
				return errors.New(`with --quoted, give the name with its double quotes, as in '"a\x00b"'`)
			}
		}
		return keys.ValidateName(name)
	}
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		c, err := at.connect(cmd.Context())
		if err != nil {
			return err
		}
		l, err := c.read(cmd.Context(), name, "")
		if err != nil {
			return err
		}
		return act(l)
	})
	return cmd
}

func writeLock(w io.Writer, l lock) error {
	table := newTable(w)
	fmt.Fprintf(table, "%s: ", quote(l.Name))
	if l.kind != "" {
		fmt.Fprintf(table, "%s, ", l.kind)
	}
	if l.PermitsStored {
		fmt.Fprintf(table, "stored limit %d, ", l.Permits)
	}
	if !l.held() {
		fmt.Fprintln(table, "free")
	} else {
		fmt.Fprintf(table, "held, %s left\n\nHOLDER\tHAS\tCOUNT\tLEFT\tOWNER\n", brief(l.TTL))
	}
	for _, h := range l.Holders {
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", who(h.Owner), share(h.Request), h.Count, brief(h.TTL), quote(h.Owner))
	}
	if len(l.Waiters) > 0 {
		fmt.Fprintln(table, "\nWAITER\tWANTS\tWAITED\tOWNER")
	}
	for _, w := range l.Waiters {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", who(w.Owner), share(w.Request), brief(w.Waited), quote(w.Owner))
	}
	return table.Flush()
}

// share says how much of the lock a request is for.
func share(r keyhold.Request) string {
	switch {
	case r.Mode != "":
		return r.Mode
	case r.Weight == 1:
		return "1 permit"
	case r.Weight > 1:
		return fmt.Sprintf("%d permits", r.Weight)
	}
	return "lock"
}
