package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

const (
	// shownHolders keeps a lock with many readers to one line.
	shownHolders = 3
	// completionWait bounds what pressing Tab may cost.
	completionWait = 2 * time.Second
)

func newLs(at target) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "ls [PATTERN]",
		Aliases: []string{"list"},
		Short:   "List the locks that are held",
		Long: `List the locks that are held, on every shard.

PATTERN is a Redis glob on the name, without the prefix. A fair lock and one
server's share of a redlock are stored as an rlock is, and are listed as one.`,
		Example: `  keyhold ls
  keyhold ls 'order:*'
  keyhold ls --json | jq -r '.[] | select(.waiters != []) | .name'`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: at.completeName,
		RunE: action(func(cmd *cobra.Command, args []string) error {
			c, err := at.connect(cmd.Context())
			if err != nil {
				return err
			}
			locks, err := c.list(cmd.Context(), append(args, "*")[0])
			if err != nil {
				return err
			}
			if !asJSON {
				return writeList(cmd.OutOrStdout(), locks)
			}
			all := make([]lockJSON, len(locks))
			for i, l := range locks {
				all[i] = l.json()
			}
			return writeJSON(cmd.OutOrStdout(), all)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	return cmd
}

func writeList(w io.Writer, locks []lock) error {
	table := newTable(w)
	fmt.Fprintln(table, "NAME\tKIND\tCOUNT\tLEFT\tWAITERS\tHOLDERS")
	for _, l := range locks {
		var holders []string
		for _, h := range l.Holders[:min(len(l.Holders), shownHolders)] {
			holder := who(h.Owner)
			if h.Mode != "" {
				holder += " (" + h.Mode + ")"
			}
			holders = append(holders, holder)
		}
		if more := len(l.Holders) - shownHolders; more > 0 {
			holders = append(holders, fmt.Sprintf("and %d more", more))
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%d\t%s\n",
			quote(l.Name), l.kind, l.count(), brief(l.TTL), len(l.Waiters), strings.Join(holders, ", "))
	}
	return table.Flush()
}

// completeName offers the held locks. It leaves out names that a shell might
// take for more than text.
func (t target) completeName(cmd *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
	defer cancel()
	var locks []lock
	if c, err := t.connect(ctx); err == nil {
		locks, _ = c.list(ctx, literal(typed)+"*") // there is nowhere to show an error
	}
	for _, l := range locks {
		if quote(l.Name) == l.Name && !strings.ContainsAny(l.Name, "$`'();&|<>*?[]!#~") {
			names = append(names, l.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
