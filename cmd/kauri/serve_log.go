package main

import (
	"errors"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/pflag"
)

type logFlags struct {
	json  bool
	level slog.Level
}

func (f *logFlags) addTo(flags *pflag.FlagSet) {
	flags.Func("log-format", "write the log as `text|json` (default text)", func(text string) error {
		if f.json = strings.EqualFold(text, "json"); !f.json && !strings.EqualFold(text, "text") {
			return errors.New("give text or json")
		}
		return nil
	})
	flags.Func("log-level", "log from the level `debug|info|warn|error` up (default info)", func(text string) error {
		if f.level.UnmarshalText([]byte(text)) != nil {
			return errors.New("give debug, info, warn or error")
		}
		return nil
	})
}

func (f *logFlags) logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: f.level}
	if f.json {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
