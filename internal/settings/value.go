// Package settings knows Kafka's topic and broker settings: their names, defaults and
// bounds, and which of several sources wins. It only reads and checks. [ResolveBroker] and
// [ResolveTopic] turn text into typed values, and the Describe functions answer DescribeConfigs.
//
// Every name gets one of five answers, and docs/settings.md is written from the same tables
// that give them:
//
//   - A setting that acts, meaning that it has an effect in kauri, is in [Topic.table] or [Broker.table].
//   - A setting that only tunes Kafka's insides is inert: checked, stored and described.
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

// A field reads one setting's text. The functions below make fields that, like those of
// package flag, store the value through a pointer. If that is nil, they only check the text.
type field struct {
	kind kmsg.ConfigType
	set  func(text string) error
}

// parsed makes a field of a function that parses its text.
func parsed[V any](kind kmsg.ConfigType, into *V, parse func(text string) (V, error)) field {
	return field{kind, func(text string) error {
		value, err := parse(text)
		if into != nil {
			*into = value
		}
		return err
	}}
}

func parseNumber(text string, least, most int64) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("it must be a whole number from %d to %d", least, most)
	}
	return n, nil
}

func long(into *int64, least int64) field { return longWithin(into, least, math.MaxInt64) }

func longWithin(into *int64, least, most int64) field {
	return parsed(kmsg.ConfigTypeLong, into, func(text string) (int64, error) { return parseNumber(text, least, most) })
}

func integer(into *int, least int64) field { return bounded(into, least, math.MaxInt32) }

func bounded(into *int, least, most int64) field {
	return parsed(kmsg.ConfigTypeInt, into, func(text string) (int, error) {
		n, err := parseNumber(text, least, most)
		return int(n), err
	})
}

func duration(into *time.Duration, unit time.Duration, least int64) field {
	return parsed(kmsg.ConfigTypeLong, into, func(text string) (time.Duration, error) {
		n, err := parseNumber(text, least, math.MaxInt64)
		if n > int64(Forever/unit) || n < 0 {
			return Forever, err
		}
		return time.Duration(n) * unit, err
	})
}

// millis reads a time. Where least allows it, -1 is Forever.
func millis(into *time.Duration, least int64) field { return duration(into, time.Millisecond, least) }

func double(into *float64, least, most float64) field {
	return parsed(kmsg.ConfigTypeDouble, into, func(text string) (float64, error) {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || n < least || n > most {
			return 0, fmt.Errorf("it must be a number from %g to %g", least, most)
		}
		return n, nil
	})
}

// pick returns the position of text among choices, in any case.
func pick(text string, choices ...string) (int, error) {
	i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
	if i < 0 {
		return 0, fmt.Errorf("it must be one of: %s", strings.Join(choices, ", "))
	}
	return i, nil
}

// pickEach returns items as choices spells them.
func pickEach(items []string, choices ...string) (picked []string, err error) {
	for _, item := range items {
		i, err := pick(item, choices...)
		if err != nil {
			return nil, err
		}
		picked = append(picked, choices[i])
	}
	return picked, nil
}

// choice reads one of some words, and stores the value that has the same position.
func choice[V any](into *V, words []string, values ...V) field {
	return parsed(kmsg.ConfigTypeString, into, func(text string) (V, error) {
		picked, err := pick(text, words...)
		return values[picked], err
	})
}

func boolean(into *bool) field {
	return choice(into, []string{"true", "false"}, true, false).as(kmsg.ConfigTypeBoolean)
}

// as returns the field with another type for DescribeConfigs to report.
func (f field) as(kind kmsg.ConfigType) field { return field{kind, f.set} }

func text(into *string) field {
	return parsed(kmsg.ConfigTypeString, into, func(text string) (string, error) { return text, nil })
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
