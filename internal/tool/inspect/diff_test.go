package inspect

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// drawn makes a log with one word for each offset: "k=v", the tombstone "k=",
// the keyless "=v", "-" for no record, "commit" or "abort". A leading "+" puts
// the record in a transaction.
func drawn(t *testing.T, words string) *Log {
	t.Helper()
	var data []byte
	producer, at := record.Producer{ID: 7}, time.UnixMilli(1000)
	orNil := func(text string) []byte { return append([]byte(nil), text...) }
	for i, word := range strings.Fields(words) {
		word, transactional := strings.CutPrefix(word, "+")
		if key, value, ok := strings.Cut(word, "="); ok {
			batch, err := record.Encode(int64(i), record.Options{Producer: &producer, Transactional: transactional},
				record.Record{Timestamp: at, Key: orNil(key), Value: orNil(value)})
			check(t, err)
			data = append(data, batch...)
		} else if word != "-" {
			data = append(data, record.EncodeMarker(int64(i), producer, record.Marker{Commit: word == "commit"}, at)...)
		}
	}
	dir := t.TempDir()
	check(t, os.WriteFile(file(dir, 0, segment.LogExt), data, 0o666))
	return open(t, dir)
}

func TestDiff(t *testing.T) {
	const none = -1
	for _, test := range []struct {
		name, a, b string
		want       int64
	}{
		{"same", "a=1 b=2", "a=1 b=2", none},
		{"behind", "a=1 b=2", "a=1", none},
		{"empty", "a=1", "", none},
		{"value", "a=1 b=2", "a=1 b=3", 1},
		{"superseded", "a=1 b=1 c=1 a=2 b=2 c=2", "- - - a=2 b=2 c=2", none},
		{"each compacted elsewhere", "a=1 - a=3", "- a=2 a=3", none},
		{"newest lost", "a=1 b=1 c=1 a=2 b=2 d=1", "- - - a=2 b=2 d=1", 2},
		{"lost before a differing value", "a=1 b=1 c=1", "- b=2 c=1", 0},
		{"superseded only past the end", "a=1 b=1 a=2", "- b=1", 0},
		{"keyless", "=1 =2", "- =2", 0},
		{"tombstone gone with its value", "a=1 a= b=1", "- - b=1", none},
		{"tombstone gone alone", "a=1 a= b=1", "a=1 - b=1", 1},
		{"aborted", "+a=1 abort b=1", "- - b=1", none},
		{"shadowed by an aborted record", "a=1 +a=2 abort b=1", "- +a=2 abort b=1", 0},
		{"committed", "+a=1 commit b=1", "- commit b=1", 0},
		{"marker gone alone", "+a=1 commit b=1", "+a=1 - b=1", 1},
		{"marker gone with its records", "+a=1 commit a=2", "- - a=2", none},
		{"other outcome", "+a=1 commit", "+a=1 abort", 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := drawn(t, test.a), drawn(t, test.b)
			for _, capacity := range []int{1, 2, maxUnexplained} {
				for _, pair := range [][2]*Log{{a, b}, {b, a}} {
					c, err := diff(pair[0], pair[1], capacity)
					check(t, err)
					got := int64(none)
					if c.Difference != nil {
						got = c.Difference.Offset
					} else if ends := len(strings.Fields(test.a + " " + test.b)); c.Ends[0]+c.Ends[1] != int64(ends) {
						t.Errorf("ends at %v", c.Ends)
					}
					if got != test.want {
						t.Errorf("with room for %d keys: %+v, want offset %d", capacity, c.Difference, test.want)
					}
				}
			}
		})
	}
}
