// Package settings knows Kafka's topic and broker settings: their names, defaults
// and bounds, and which of several sources wins.
//
// Every name gets one of five answers, and docs/settings.md is written from the
// same tables that give them:
//
//   - A setting that acts is in topicTable or brokerTable.
//   - One that only tunes Kafka's insides is [inert]: checked, stored and described.
//   - A value that promises what kauri does not do is a [refusal].
//   - A vendor's setting is known by its prefix, and gets a warning.
//   - Any other name is an error that names the nearest real one.
package settings

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Forever is what a number of milliseconds too large for a Duration becomes.
const Forever = time.Duration(math.MaxInt64)

const maxInt, maxLong = "2147483647", "9223372036854775807"

// A field reads one setting's text into a T.
type field[T any] struct {
	kind kmsg.ConfigType
	set  func(into *T, text string) error
}

func parseNumber(text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("it must be a whole number from %d to %d", least, most)
	}
	return n, nil
}

func long[T any](least int64, at func(*T) *int64) field[T] {
	return field[T]{kmsg.ConfigTypeLong, func(into *T, text string) (err error) {
		*at(into), err = parseNumber(text, least, math.MaxInt64)
		return err
	}}
}

func integer[T any](least int64, at func(*T) *int) field[T] { return bounded(least, math.MaxInt32, at) }

func bounded[T any](least, most int64, at func(*T) *int) field[T] {
	return field[T]{kmsg.ConfigTypeInt, func(into *T, text string) error {
		n, err := parseNumber(text, least, most)
		*at(into) = int(n)
		return err
	}}
}

func duration[T any](unit time.Duration, least int64, at func(*T) *time.Duration) field[T] {
	return field[T]{kmsg.ConfigTypeLong, func(into *T, text string) error {
		n, err := parseNumber(text, least, math.MaxInt64)
		if *at(into) = time.Duration(n) * unit; n > int64(Forever/unit) || n < 0 {
			*at(into) = Forever
		}
		return err
	}}
}

// millis reads a time. Where least allows it, -1 is Forever.
func millis[T any](least int64, at func(*T) *time.Duration) field[T] {
	return duration(time.Millisecond, least, at)
}

func ratio[T any](at func(*T) *float64) field[T] {
	return field[T]{kmsg.ConfigTypeDouble, func(into *T, text string) (err error) {
		n, err := strconv.ParseFloat(text, 64)
		if *at(into) = n; err != nil || math.IsNaN(n) || n < 0 || n > 1 {
			return errors.New("it must be a number from 0 to 1")
		}
		return nil
	}}
}

func pick(text string, choices ...string) (int, error) {
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		return 0, fmt.Errorf("it must be one of: %s", strings.Join(choices, ", "))
	}
	return i, nil
}

func choice[T any](set func(into *T, picked int), choices ...string) field[T] {
	return field[T]{kmsg.ConfigTypeString, func(into *T, text string) error {
		picked, err := pick(text, choices...)
		set(into, picked)
		return err
	}}
}

func boolean[T any](at func(*T) *bool) field[T] {
	f := choice(func(into *T, picked int) { *at(into) = picked == 0 }, "true", "false")
	f.kind = kmsg.ConfigTypeBoolean
	return f
}

func text[T any](at func(*T) *string) field[T] {
	return field[T]{kmsg.ConfigTypeString, func(into *T, text string) error {
		*at(into) = text
		return nil
	}}
}

// SplitList returns the items of a list setting.
func SplitList(text string) []string { return splitAt(text, ",") }

func splitAt(text, separator string) []string {
	var items []string
	for item := range strings.SplitSeq(text, separator) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

func invalid(name, value string, cause error) error {
	return fmt.Errorf("%s cannot be %q: %w", printable(name), value, cause)
}
