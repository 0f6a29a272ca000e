package main

import (
	"errors"
	"strings"
	"time"
)

// seconds is a duration flag that also takes a bare number, as flock(1) does.
type seconds time.Duration

func (s *seconds) Set(text string) error {
	if strings.Trim(text, "+-.0123456789") == "" {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return errors.New("expected seconds, such as 5 or 1.5, or a duration, such as 500ms or 2m")
	}
	if d < 0 {
		return errors.New("it must not be negative")
	}
	*s = seconds(d)
	return nil
}

func (s *seconds) String() string {
	if *s == 0 {
		return "0" // so that help shows no default
	}
	return time.Duration(*s).String()
}

func (*seconds) Type() string { return "time" }
