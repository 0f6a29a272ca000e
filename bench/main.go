// Command bench measures keyhold beside redsync, bsm/redislock, rueidislock and
// redis_rate, on Redis servers that it starts on loopback.
//
//	go run .                                  # the five main workloads
//	go run . -all -docs ../docs/performance.md
//	go run . -rows '^many$' -libs keyhold -stats -profile /tmp/many
//	go run . -overload -docs ../docs/overload.md
//	go run . -overload -rows '^burst$' -scale 0.1 -round 500ms
//
// Each figure is the median of interleaved rounds. The exit status is 1 if
// holders overlapped or a run could not be made, and not for a missed target.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

// settings are the command line.
type settings struct {
	rows     []row
	overload bool
	libs     []string
	round    time.Duration
	rounds   int
	stats    bool
	list     bool
	profile  string
	docs     string
}

func main() {
	logging.Disable()                              // go-redis logs each dial that the end of a round cancels
	slog.SetDefault(slog.New(slog.DiscardHandler)) // keyhold logs each lost hold, which the tables count
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := execute(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parse(args []string, usage io.Writer) (settings, error) {
	var s settings
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(usage)
	all := flags.Bool("all", false, "run every row")
	flags.BoolVar(&s.overload, "overload", false, "run the overload rows instead: all of them, for one round, unless -rows or -rounds is given")
	scale := flags.Float64("scale", 1, "multiply the numbers of callers, names and holds in the overload rows by this `factor`")
	pattern := flags.String("rows", "^main$", "run the rows whose name or group (main, more, shapes; goodput, strain) matches this `regexp`")
	libs := flags.String("libs", strings.Join(libraries, ","), "the `libraries` to run")
	holds := flags.Int("holds", 100_000, "the number of holds in the row \"holds\"")
	ttl := flags.Duration("holds-ttl", 15*time.Second, "their TTL; the row lasts three")
	flags.BoolVar(&s.list, "list", false, "list the rows and exit")
	flags.DurationVar(&s.round, "round", time.Second, "the length of a round of a main row; the others are in proportion")
	flags.IntVar(&s.rounds, "rounds", 3, "the number of rounds")
	flags.BoolVar(&s.stats, "stats", false, "print every round's rate, and CPU time, allocations and Redis commands per cycle")
	flags.StringVar(&s.profile, "profile", "", "write CPU, allocation, mutex and block profiles of keyhold's runs to this `directory`")
	flags.StringVar(&s.docs, "docs", "", "write the table between the markers in this Markdown `file`, and a chart beside it")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	match, err := regexp.Compile(*pattern)
	if err != nil {
		return s, fmt.Errorf("-rows: %w", err)
	}
	rows := slices.Concat(mainRows(), moreRows(*holds, *ttl), shapeRows())
	if s.overload {
		given := map[string]bool{}
		flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
		if *all = *all || !given["rows"]; !given["rounds"] {
			s.rounds = 1
		}
		rows = slices.Concat(goodputRows(s.round, *scale), strainRows(s.round, *scale))
	}
	for _, r := range rows {
		if *all || s.list || match.MatchString(r.name) || match.MatchString(r.group) {
			s.rows = append(s.rows, r)
		}
	}
	s.libs = strings.Split(*libs, ",")
	for _, lib := range s.libs {
		if !slices.Contains(libraries, lib) {
			return s, fmt.Errorf("-libs: %q is not one of %s", lib, strings.Join(libraries, ", "))
		}
	}
	switch {
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case len(s.rows) == 0:
		return s, fmt.Errorf("-rows: %q matches no row; see -list", *pattern)
	case s.round <= 0 || s.rounds < 1 || *holds < 1 || *ttl <= 0 || !(*scale > 0):
		return s, errors.New("-round, -rounds, -scale, -holds and -holds-ttl must be positive")
	case s.docs != "" && s.profile != "":
		return s, errors.New("-docs cannot be used with -profile, which slows keyhold alone")
	case s.docs != "":
		_, _, err = splitDocs(s.docs)
	}
	return s, err
}

func execute(ctx context.Context, args []string, out, progress io.Writer) error {
	s, err := parse(args, progress)
	if err != nil {
		return err
	}
	if s.list {
		printRows(out, s.rows)
		return nil
	}
	env, err := testenv.Open(ctx, testenv.Local)
	if err != nil {
		return err
	}
	defer env.Close()
	profiler, err := newProfiler(s.profile)
	if err != nil {
		return err
	}
	setting, err := describe(ctx, env, s, args)
	if err != nil {
		return err
	}

	rep := report{setting: setting, overload: s.overload}
	var failures error
	for _, r := range s.rows {
		began := time.Now()
		res, err := r.play(ctx, env, s, profiler)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", r.name, err))
			fmt.Fprintf(progress, "%s: FAILED: %v\n", r.name, err)
			continue
		}
		fmt.Fprintf(progress, "%s: %.0f s\n", r.name, time.Since(began).Seconds())
		if s.stats {
			printStats(out, res)
		}
		rep.results = append(rep.results, res)
	}
	rep.print(out)
	if err := errors.Join(failures, profiler.write()); err != nil || s.docs == "" {
		return err
	}
	return rep.writeDocs(s.docs)
}
