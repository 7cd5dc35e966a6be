package main

import (
	"errors"
	"io"
	"log/slog"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/metadata"
)

// The flags of serve that have a syntax of their own.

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

// parseTopic reads NAME[:PARTITIONS[:setting=value]...]. The broker checks the
// settings, since it has the defaults that they must agree with.
func parseTopic(text string) (broker.Topic, error) {
	parts := strings.Split(text, ":")
	t := broker.Topic{Name: parts[0], Settings: map[string]string{}}
	if err := metadata.CheckTopicName(t.Name); err != nil || len(parts) == 1 {
		return t, err
	}
	if parts[1] != "" {
		n, err := strconv.ParseInt(parts[1], 10, 32)
		if err != nil || n < 1 {
			return t, errors.New("give the number of partitions after the name, as in orders:6")
		}
		t.Partitions = int32(n)
	}
	for _, pair := range parts[2:] {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return t, errors.New("give each setting as name=value, as in orders:6:retention.ms=-1")
		}
		t.Settings[name] = value
	}
	return t, nil
}
