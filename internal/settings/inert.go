package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// An inert setting is one of Kafka's that has no effect here. It is checked as
// Kafka checks it, stored and described, so that files, tools and mirrors which
// were made for Kafka work unchanged.
type inert struct {
	definition[nothing]
	traits traits
}

// nothing is what an inert setting's value is read into.
type nothing struct{}

type traits uint8

const (
	// atStart marks a setting that Kafka reads only when the broker starts.
	atStart traits = 0
	// dynamic marks a broker's setting that Kafka lets change while it runs.
	dynamic traits = 1 << iota
	// unlisted marks a setting that is internal to Kafka, or gone from 4.4. It is
	// described only where it is set, since tools copy what is described to Kafka.
	unlisted
)

// An inertGroup is the broker's settings that have no effect for one reason.
type inertGroup struct {
	subject, why string
	rows         []inertRow
}

type inertRow struct {
	name, fallback string
	field[nothing]
	traits traits
}

func newInert(row inertRow, why string, brokerNames ...string) *inert {
	return &inert{definition[nothing]{row.name, row.fallback, noEffect + why, row.field, brokerNames}, row.traits}
}

const noEffect = "No effect. "

var inertBrokerSettings = func() (all []*inert) {
	for _, group := range inertBrokerTable {
		for _, row := range group.rows {
			all = append(all, newInert(row, group.why, row.name))
		}
	}
	return all
}()

func checked(kind kmsg.ConfigType, check func(text string) error) field[nothing] {
	return field[nothing]{kind, func(_ *nothing, text string) error { return check(text) }}
}

// discard is where the fields of inert settings put their values.
func discard[V any](*nothing) *V { return new(V) }

func intWithin(least, most int64) field[nothing] { return bounded(least, most, discard[int]) }
func intFrom(least int64) field[nothing]         { return intWithin(least, math.MaxInt32) }
func longFrom(least int64) field[nothing]        { return long(least, discard[int64]) }
func shortFrom(least int64) field[nothing]       { return shortWithin(least, math.MaxInt16) }

func shortWithin(least, most int64) field[nothing] {
	return intWithin(least, most).as(kmsg.ConfigTypeShort)
}

// orMinusOne also takes -1, which tells Kafka to choose the value itself.
func orMinusOne(f field[nothing]) field[nothing] {
	return checked(f.kind, func(text string) error {
		if err := f.set(nil, text); err != nil && text != "-1" {
			return fmt.Errorf("%w, or -1", err)
		}
		return nil
	})
}

func oneOf(choices ...string) field[nothing] { return choice(func(*nothing, int) {}, choices...) }

func matching(kind kmsg.ConfigType, pattern, inWords string) field[nothing] {
	whole := regexp.MustCompile(`^(?s:` + pattern + `)$`)
	return checked(kind, func(text string) error {
		if !whole.MatchString(text) {
			return errors.New("it must be " + inWords)
		}
		return nil
	})
}

var (
	anyShort   = shortFrom(math.MinInt16)
	anyInt     = intFrom(math.MinInt32)
	anyLong    = longFrom(math.MinInt64)
	anyDouble  = double(math.Inf(-1), math.Inf(1), discard[float64])
	anyBoolean = boolean(discard[bool])
	anyText    = text(discard[string])
	anyList    = anyText.as(kmsg.ConfigTypeList)
	anyClass   = anyText.as(kmsg.ConfigTypeClass)
	secret     = anyText.as(kmsg.ConfigTypePassword)

	someText     = matching(kmsg.ConfigTypeString, `.+`, "more than blanks")
	someList     = matching(kmsg.ConfigTypeList, `.+`, "a list of one item or more")
	kafkaVersion = matching(kmsg.ConfigTypeString, `\d+(\.\d+)+(-IV\d+)?`, "a version of Kafka, such as 3.0 or 3.0-IV1")
	replicaList  = matching(kmsg.ConfigTypeList, `\*|(\d+:\d+)?(\s*,\s*(\d+:\d+)?)*`, "* or PARTITION:BROKER,...")

	addresses = listOf(checked(kmsg.ConfigTypeString, func(item string) error {
		if _, _, ok := parseAddress(item); !ok {
			return errors.New("it must be a list of HOST:PORT")
		}
		return nil
	}))
)
