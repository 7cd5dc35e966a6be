// Package settings knows Kafka's topic and broker settings: their names, defaults and
// bounds, and which of several sources wins. It only reads and checks. [ResolveBroker] and
// [ResolveTopic] turn text into typed values, and the Describe functions answer DescribeConfigs.
//
// Every name gets one of five answers, and docs/settings.md is written from the same tables
// that give them:
//
//   - A setting that acts, meaning that it has an effect in kauri, is in topicTable or brokerTable.
//   - A setting that only tunes Kafka's insides is [inert]: checked, stored and described.
//   - A value of an inert setting that promises what kauri does not do is a [refusal].
//   - A vendor's setting is known by its prefix, and gets a warning.
//   - Any other name is an error that names the nearest real one.
//
// A setting may have several names, as log.retention.ms and log.retention.hours do. The first
// is its main name. As in Kafka, a topic's own value wins, then the earlier name, and only among
// values of one name the stronger of the [Layers].
//
// To add a setting, add its row to a table, remove it from the inert tables if it is there, and
// run this package's tests with -update, to write docs/settings.md again.
package settings

import (
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Forever is what a number of milliseconds too large for a Duration becomes.
const Forever = time.Duration(math.MaxInt64)

const maxInt, maxLong = "2147483647", "9223372036854775807"

// A field reads one setting's text into a T. The functions below make fields, and their
// parameter at says where in the T the value goes.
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
		*at(into) = time.Duration(n) * unit
		if n > int64(Forever/unit) || n < 0 {
			*at(into) = Forever
		}
		return err
	}}
}

// millis reads a time. Where least allows it, -1 is Forever.
func millis[T any](least int64, at func(*T) *time.Duration) field[T] {
	return duration(time.Millisecond, least, at)
}

func double[T any](least, most float64, at func(*T) *float64) field[T] {
	return field[T]{kmsg.ConfigTypeDouble, func(into *T, text string) error {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n < least || n > most {
			return fmt.Errorf("it must be a number from %g to %g", least, most)
		}
		*at(into) = n
		return nil
	}}
}

// pick returns the position of text among choices, in any case.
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
	return choice(func(into *T, picked int) { *at(into) = picked == 0 }, "true", "false").as(kmsg.ConfigTypeBoolean)
}

// as returns the field with another type for DescribeConfigs to report.
func (f field[T]) as(kind kmsg.ConfigType) field[T] { return field[T]{kind, f.set} }

// listOf reads each item of a list with the same field.
func listOf[T any](item field[T]) field[T] {
	return field[T]{kmsg.ConfigTypeList, func(into *T, list string) error {
		for _, text := range SplitList(list) {
			if err := item.set(into, text); err != nil {
				return err
			}
		}
		return nil
	}}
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

// parseAddress reads HOST:PORT.
func parseAddress(address string) (host string, port int, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	n, portErr := strconv.ParseUint(portText, 10, 16)
	return host, int(n), err == nil && portErr == nil
}

func invalid(name, value string, cause error) error {
	return fmt.Errorf("%s cannot be %q: %w", printable(name), value, cause)
}
