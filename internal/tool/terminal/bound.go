package terminal

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kauri/kauri/record"
)

// A Bound is one end of a range: an offset, or a time in Unix milliseconds.
type Bound struct {
	Value  int64
	IsTime bool
}

// ErrNoBound is for text that does not even resemble an offset or a time.
var ErrNoBound = errors.New("give an offset, a time such as 2026-03-04 or 2026-03-04T15:04:05Z, or an age such as 90m or 2d")

var (
	wholeNumber = regexp.MustCompile(`^[+-]?\d+$`)
	agoUnit     = regexp.MustCompile(`(\d+(?:\.\d+)?) ?(MS|S|M|H|D|W) ?`)
	ago         = regexp.MustCompile(`^-?((?:` + agoUnit.String() + `)+)(?:AGO)?$`)
	yearFirst   = regexp.MustCompile(`^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$`)
	yearLast    = regexp.MustCompile(`^\d\d?[-/.]\d\d?[-/.]\d{2,4}\b`)
	namedZone   = regexp.MustCompile(`^\d{4}[-/.].*\d ?([A-Z]{2,5})$`)
)

// ParseBound reads an offset, a time, or a duration before now.
func ParseBound(text string, now time.Time) (Bound, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	var at time.Time
	var err error
	switch {
	case wholeNumber.MatchString(text):
		offset, err := strconv.ParseInt(text, 10, 64)
		if err != nil || offset < 0 {
			return Bound{}, fmt.Errorf("an offset is from 0 to %d", int64(math.MaxInt64))
		}
		return Bound{Value: offset}, nil
	case text == "NOW":
		at = now
	case ago.MatchString(text):
		at, err = parseAgo(text, now)
	case yearFirst.MatchString(text):
		at, err = parseDate(yearFirst.FindStringSubmatch(text))
	case yearLast.MatchString(text):
		err = errors.New("the order of day and month is ambiguous; write the year first, as in 2026-03-04")
	case namedZone.MatchString(text):
		err = errors.New("zone names and AM or PM are ambiguous; use 24 hours, and Z or an offset such as +02:00")
	default:
		err = ErrNoBound
	}
	if err != nil {
		return Bound{}, err
	}
	// Timestamps are whole milliseconds, so rounding up picks the same records as the exact time
	// would, at either end of a half-open range.
	return Bound{Value: at.Add(time.Millisecond - 1).UnixMilli(), IsTime: true}, nil
}

func parseAgo(text string, now time.Time) (time.Time, error) {
	const day = 24 * time.Hour
	units := map[string]time.Duration{"MS": time.Millisecond, "S": time.Second, "M": time.Minute, "H": time.Hour, "D": day, "W": 7 * day}
	var age float64
	for _, term := range agoUnit.FindAllStringSubmatch(text, -1) {
		number, _ := strconv.ParseFloat(term[1], 64) // too large a number is infinite
		age += number * float64(units[term[2]])
	}
	if age >= math.MaxInt64 {
		return time.Time{}, errors.New("that is too long ago")
	}
	return now.Add(-time.Duration(age)), nil
}

func parseDate(match []string) (time.Time, error) {
	clock, seconds, zone := cmp.Or(match[4], "0:00"), cmp.Or(match[5], ":00"), strings.ReplaceAll(match[6], ":", "")
	if len(zone) == len("+02") && zone[0] < 'A' {
		zone += "00"
	} else if len(zone) != len("+0200") {
		zone = "+0000"
	}
	at, err := time.Parse("2006-1-2 15:04:05 -0700", strings.Join(match[1:4], "-")+" "+clock+seconds+" "+zone)
	if failed, ok := errors.AsType[*time.ParseError](err); ok {
		return at, errors.New(cmp.Or(strings.TrimPrefix(failed.Message, ": "), "there is no such time"))
	}
	return at, err
}

func appendTime(dst []byte, millis int64) []byte {
	if millis == record.NoTimestamp {
		return append(dst, "no-time"...)
	}
	return time.UnixMilli(millis).UTC().AppendFormat(dst, "2006-01-02T15:04:05.000Z")
}

// FormatTime spells Unix milliseconds in UTC, in a way that ParseBound reads.
func FormatTime(millis int64) string { return string(appendTime(nil, millis)) }
