package terminal

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

var testNow = time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)

func TestParseBound(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-04T00:00:00.000Z": {"2026-03-04", "2026/3/4", " 2026-03-04\r\n", "12h", "0.5D", "2026-03-04Z"},
		"2026-03-04T10:30:00.000Z": {
			"2026-03-04T10:30:00Z", "2026-03-04t10:30:00z", "2026-03-04 10:30", "2026-03-04 10:30:00 utc",
			"2026-03-04T12:30:00+02:00", "2026-03-04 5:30 -0500", "2026-03-04T11:30+01", "90m", "1h30m", "1H 30M ago", "-90m",
		},
		"2026-03-04T10:30:00.124Z": {"2026-03-04T10:30:00.124Z", "2026-03-04 10:30:00,1231"},
		"2026-03-04T12:00:00.000Z": {"now", "0s"},
		"2026-02-25T12:00:00.000Z": {"7d", "1w"},
	} {
		for _, text := range spellings {
			if got, err := ParseBound(text, testNow); err != nil || !got.IsTime || FormatTime(got.Value) != want {
				t.Errorf("%q is %s, %v; want %s", text, FormatTime(got.Value), err, want)
			}
		}
	}
	for text, cause := range map[string]string{
		"03/04/2026": "day and month", "3.4.26 10:00": "day and month", "2026-03-04 10:00 CST": "zone names",
		"2026-02-30": "day out of range", "2026-03-04 25:00": "hour out of range", "999999w": "too long ago",
		"-1": "an offset is from", "99999999999999999999": "an offset is from", "": "give an offset", "yesterday": "give an offset",
	} {
		if _, err := ParseBound(text, testNow); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v; want %q", text, err, cause)
		}
	}
}

func FuzzParseBound(f *testing.F) {
	for _, seed := range []string{"42", "1h30m ago", "2026-03-04", "2026-03-04t10:30:00.5+02:00", "03/04/2026"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := ParseBound(text, testNow)
		if err != nil {
			return
		}
		printed := strconv.FormatInt(b.Value, 10)
		if b.IsTime {
			at := time.UnixMilli(b.Value).UTC()
			if at.Year() < 0 || at.Year() > 9999 {
				return
			}
			printed = at.Format(time.RFC3339Nano)
		}
		if again, err := ParseBound(printed, testNow); err != nil || again != b {
			t.Errorf("%q is %+v, but %q is %+v, %v", text, b, printed, again, err)
		}
	})
}
