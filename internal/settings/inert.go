package settings

import (
	"errors"
	"fmt"
	"math"
	"net"
	"regexp"
	"strconv"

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

// check judges a value that was given under name, which may be a synonym or have a listener's prefix.
func (s *inert) check(name, value string) error {
	if err := s.read(new(nothing), Origin{Name: name, Value: value}); err != nil {
		return err
	}
	return checkPromise(s, name, value)
}

func checked(kind kmsg.ConfigType, check func(text string) error) field[nothing] {
	return field[nothing]{kind, func(_ *nothing, text string) error { return check(text) }}
}

func unchecked(kind kmsg.ConfigType) field[nothing] {
	return checked(kind, func(string) error { return nil })
}

func wholeNumber(kind kmsg.ConfigType, least, most int64) field[nothing] {
	return checked(kind, func(text string) error {
		_, err := parseNumber(text, least, most)
		return err
	})
}

func shortWithin(least, most int64) field[nothing] {
	return wholeNumber(kmsg.ConfigTypeShort, least, most)
}

func intWithin(least, most int64) field[nothing] {
	return wholeNumber(kmsg.ConfigTypeInt, least, most)
}

func shortFrom(least int64) field[nothing] { return shortWithin(least, math.MaxInt16) }
func intFrom(least int64) field[nothing]   { return intWithin(least, math.MaxInt32) }

func longFrom(least int64) field[nothing] {
	return wholeNumber(kmsg.ConfigTypeLong, least, math.MaxInt64)
}

// orMinusOne also takes the -1 with which Kafka is left to choose.
func orMinusOne(f field[nothing]) field[nothing] {
	return checked(f.kind, func(text string) error {
		if err := f.set(nil, text); err != nil && text != "-1" {
			return fmt.Errorf("%w, or -1", err)
		}
		return nil
	})
}

func doubleWithin(least, most float64) field[nothing] {
	return checked(kmsg.ConfigTypeDouble, func(text string) error {
		if n, err := strconv.ParseFloat(text, 64); err != nil || math.IsNaN(n) || n < least || n > most {
			return fmt.Errorf("it must be a number from %g to %g", least, most)
		}
		return nil
	})
}

func oneOf(choices ...string) field[nothing] { return choice(func(*nothing, int) {}, choices...) }

func eachItem(check func(item string) error) field[nothing] {
	return checked(kmsg.ConfigTypeList, func(text string) error {
		for _, item := range SplitList(text) {
			if err := check(item); err != nil {
				return err
			}
		}
		return nil
	})
}

func listOf(choices ...string) field[nothing] {
	return eachItem(func(item string) error {
		_, err := pick(item, choices...)
		return err
	})
}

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
	anyDouble  = doubleWithin(math.Inf(-1), math.Inf(1))
	anyBoolean = boolean(func(*nothing) *bool { return new(bool) })
	anyText    = unchecked(kmsg.ConfigTypeString)
	anyList    = unchecked(kmsg.ConfigTypeList)
	anyClass   = unchecked(kmsg.ConfigTypeClass)
	secret     = unchecked(kmsg.ConfigTypePassword)

	someText     = matching(kmsg.ConfigTypeString, `.+`, "more than blanks")
	someList     = matching(kmsg.ConfigTypeList, `.+`, "a list of one item or more")
	kafkaVersion = matching(kmsg.ConfigTypeString, `\d+(\.\d+)+(-IV\d+)?`, "a version of Kafka, such as 3.0 or 3.0-IV1")
	replicaList  = matching(kmsg.ConfigTypeList, `\*|(\d+:\d+)?(\s*,\s*(\d+:\d+)?)*`, "* or PARTITION:BROKER,...")

	addresses = eachItem(func(item string) error {
		_, port, err := net.SplitHostPort(item)
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			return errors.New("it must be a list of HOST:PORT")
		}
		return nil
	})
)
