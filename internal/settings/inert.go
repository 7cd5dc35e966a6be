package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An inertGroup is the broker's settings that have no effect for one reason.
type inertGroup struct {
	subject, why string
	rows         []inertRow
}

type inertRow struct {
	name, fallback string
	field
	traits traits
}

func newInert(row inertRow, why string, brokerNames ...string) definition {
	return definition{row.name, row.fallback, row.field, noEffect + why, brokerNames, row.traits | inert}
}

const noEffect = "No effect. "

var inertBrokerSettings = func() (all []definition) {
	for _, group := range inertBrokerTable {
		for _, row := range group.rows {
			all = append(all, newInert(row, group.why, row.name))
		}
	}
	return all
}()

func intWithin(least, most int64) field { return bounded(nil, least, most) }
func intFrom(least int64) field         { return integer(nil, least) }
func longFrom(least int64) field        { return long(nil, least) }
func shortFrom(least int64) field       { return shortWithin(least, math.MaxInt16) }

func shortWithin(least, most int64) field { return intWithin(least, most).as(kmsg.ConfigTypeShort) }

// orMinusOne also takes -1, which tells Kafka to choose the value itself.
func orMinusOne(f field) field {
	return field{f.kind, func(text string) error {
		if err := f.set(text); err != nil && text != "-1" {
			return fmt.Errorf("%w, or -1", err)
		}
		return nil
	}}
}

func oneOf(choices ...string) field { return choice(nil, choices, choices...) }

// listOf checks each item of a list with the same field.
func listOf(item field) field {
	return field{kmsg.ConfigTypeList, func(list string) error {
		for _, text := range SplitList(list) {
			if err := item.set(text); err != nil {
				return err
			}
		}
		return nil
	}}
}

func matching(kind kmsg.ConfigType, pattern, inWords string) field {
	whole := regexp.MustCompile(`^(?s:` + pattern + `)$`)
	return field{kind, func(text string) error {
		if !whole.MatchString(text) {
			return errors.New("it must be " + inWords)
		}
		return nil
	}}
}

var (
	anyShort   = shortFrom(math.MinInt16)
	anyInt     = intFrom(math.MinInt32)
	anyLong    = longFrom(math.MinInt64)
	anyDouble  = double(nil, math.Inf(-1), math.Inf(1))
	anyBoolean = boolean(nil)
	anyText    = text(nil)
	anyList    = anyText.as(kmsg.ConfigTypeList)
	anyClass   = anyText.as(kmsg.ConfigTypeClass)
	secret     = anyText.as(kmsg.ConfigTypePassword)

	someText     = matching(kmsg.ConfigTypeString, `.+`, "more than blanks")
	someList     = matching(kmsg.ConfigTypeList, `.+`, "a list of one item or more")
	kafkaVersion = matching(kmsg.ConfigTypeString, `\d+(\.\d+)+(-IV\d+)?`, "a version of Kafka, such as 3.0 or 3.0-IV1")
	replicaList  = matching(kmsg.ConfigTypeList, `\*|(\d+:\d+)?(\s*,\s*(\d+:\d+)?)*`, "* or PARTITION:BROKER,...")

	addresses = listOf(field{kmsg.ConfigTypeString, func(item string) error {
		if _, _, ok := parseAddress(item); !ok {
			return errors.New("it must be a list of HOST:PORT")
		}
		return nil
	}})
)
