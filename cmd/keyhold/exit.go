package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/keyhold-go/keyhold"
)

// The exit statuses, from sysexits.h and the shell.
const (
	exitFailure     = 1
	exitUsage       = 64
	exitWrongKind   = 65
	exitUnavailable = 69
	exitLost        = 70
	exitBusy        = 75
	exitCannotRun   = 126
	exitNotFound    = 127
)

// An exit is an error with its exit status. Without a cause it prints nothing.
type exit struct {
	status int
	cause  error
}

func (e exit) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.cause) }

func (e exit) Unwrap() error { return e.cause }

func exitf(status int, format string, args ...any) error {
	return exit{status, fmt.Errorf(format, args...)}
}

// action gives each error of a command its status, so that an error without one
// is cobra's complaint about the command line.
func action(run func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, has := errors.AsType[exit](err); has || err == nil {
			return err
		}
		switch {
		case errors.Is(err, keyhold.ErrBusy):
			return exit{exitBusy, err}
		case errors.Is(err, keyhold.ErrUnavailable):
			return exit{exitUnavailable, err}
		case errors.Is(err, keyhold.ErrWrongKind):
			return exit{exitWrongKind, err}
		case errors.Is(err, keyhold.ErrInvalid):
			return exit{exitUsage, err}
		case errors.Is(err, keyhold.ErrLost):
			return exit{exitLost, err}
		}
		return exit{exitFailure, err}
	}
}

// credentials finds a password in a misplaced address, which cobra would repeat.
var credentials = regexp.MustCompile(`(?s)[^\s"=]*:\S.*@|password=.*`)

// report prints err, and returns the exit status.
func report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	e, has := errors.AsType[exit](err)
	if !has {
		say("%s", strings.Join(strings.Fields(credentials.ReplaceAllString(err.Error(), "***")), " "))
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	if e.cause != nil {
		say("%s", strings.TrimPrefix(e.cause.Error(), "keyhold: "))
	}
	return e.status
}
