package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyhold-go/keyhold"
)

func newDoctor(at target) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check whether this Redis is fit for locks",
		Long: `Check whether this Redis is fit for locks, and say how to cure what is not.

Give it the user and prefix that your services use. It changes no setting. It exits
with 1 if locks would be unsafe, and with 69 if Redis cannot be reached.`,
		Example: `  keyhold doctor
  keyhold doctor --redis redis://app:PASSWORD@cache.internal --prefix app: --json`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			c, err := at.connect(cmd.Context())
			if err != nil {
				return err
			}
			defer tidy(func() { c.client.Close() })
			report, err := c.client.Check(cmd.Context())
			if err != nil {
				return err
			}
			if asJSON {
				err = writeJSON(cmd.OutOrStdout(), struct {
					Safe bool `json:"safe"`
					keyhold.Report
				}{report.Safe(), report})
			} else {
				err = writeReport(cmd.OutOrStdout(), report)
			}
			if err == nil && !report.Safe() {
				return exitf(exitFailure, "locks would be unsafe at %s", c.where)
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	return cmd
}

func writeReport(w io.Writer, report keyhold.Report) error {
	table := newTable(w)
	for _, f := range report.Findings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", f.Level, escapeLine(strings.TrimSpace(f.Server+" "+string(f.Topic))), escapeLine(f.Found))
		if f.Cure != "" {
			fmt.Fprintf(table, "\t\tcure: %s\n", escapeLine(f.Cure))
		}
	}
	return table.Flush()
}
