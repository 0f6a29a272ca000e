package deployment_test

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/keyhold-go/keyhold"
	"github.com/keyhold-go/keyhold/integration/rig"
)

func says(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q does not say %q", text, word)
		}
	}
}

// failsAtOnce checks that a Lock with no deadline returns long before it could
// have ridden out an outage, and that its error has the words.
func failsAtOnce(t *testing.T, l keyhold.Locker, words ...string) {
	t.Helper()
	unavailable(t, rig.Receive(t, "Lock to fail", rig.Go(t.Context(), l)).Err, words...)
}

func unavailable(t *testing.T, err error, words ...string) {
	t.Helper()
	if !errors.Is(err, keyhold.ErrUnavailable) || errors.Is(err, keyhold.ErrBusy) {
		t.Fatalf("got error %v, want only ErrUnavailable", err)
	}
	says(t, err.Error(), words...)
}

func check(t *testing.T, c *keyhold.Client) keyhold.Report {
	t.Helper()
	report, err := c.Check(t.Context())
	must(t, err)
	for _, f := range report.Findings {
		if f.Found == "" || (f.Cure == "") != (f.Level == keyhold.LevelFine) {
			t.Errorf("a finding is incomplete, or has a cure for nothing: %v", f)
		}
	}
	return report
}

// reports checks every finding on the topic.
func reports(t *testing.T, report keyhold.Report, topic keyhold.Topic, level keyhold.Level, words ...string) {
	t.Helper()
	found := false
	for _, f := range report.Findings {
		if f.Topic == topic {
			found = true
			says(t, f.String(), append(words, string(level)+": ")...)
		}
	}
	if !found || level == keyhold.LevelUnsafe && report.Safe() {
		t.Errorf("want %s to be %s in a report whose Safe is %v:\n%v", topic, level, report.Safe(), report)
	}
}

// allFine checks the findings on all but the given topics.
func allFine(t *testing.T, report keyhold.Report, but ...keyhold.Topic) {
	t.Helper()
	excused := map[keyhold.Topic]bool{}
	for _, topic := range but {
		excused[topic] = true
	}
	for _, f := range report.Findings {
		if f.Level != keyhold.LevelFine && !excused[f.Topic] {
			t.Errorf("unexpected finding: %v", f)
		}
	}
	if len(but) == 0 && !report.Safe() {
		t.Errorf("the report is not safe:\n%v", report)
	}
}

func captureLog() (*observer.ObservedLogs, keyhold.ClientOption) {
	core, logs := observer.New(zap.WarnLevel)
	return logs, keyhold.WithLogger(zap.New(core))
}

func loggedOnce(t *testing.T, logs *observer.ObservedLogs, text string) {
	t.Helper()
	if n := logs.FilterMessageSnippet(text).Len(); n != 1 {
		t.Errorf("%q was logged %d times, want once; the log is %v", text, n, logs.All())
	}
}
