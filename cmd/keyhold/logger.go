package main

import (
	"strings"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// newLogger passes the library's warnings on, such as a failing renewal, in the
// voice of the command.
func newLogger() *zap.Logger { return zap.New(warnings{zap.WarnLevel}) }

type warnings struct{ zapcore.LevelEnabler }

func (w warnings) With([]zapcore.Field) zapcore.Core { return w }

func (warnings) Sync() error { return nil }

func (w warnings) Check(e zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	// run reports a loss itself, with what became of the command.
	if w.Enabled(e.Level) && e.Message != "keyhold: lock lost" {
		return checked.AddCore(e, w)
	}
	return checked
}

func (warnings) Write(e zapcore.Entry, fields []zapcore.Field) error {
	line := strings.TrimPrefix(e.Message, "keyhold: ")
	for _, f := range fields {
		if err, ok := f.Interface.(error); ok {
			line += ": " + err.Error()
		}
	}
	say("%s", line)
	return nil
}
