package clients_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kauri/kauri/record"
)

func TestStreamsWordCount(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts three JVMs and waits for two sessions to expire")
	}
	b := startBroker(t)
	input, output := b.createTopic(t, "lines", 2), b.createTopic(t, "counts", 1)
	state := t.TempDir()
	start := func(hangAt string) *process {
		return startJava(t, "WordCount.java", b.addr, input, output, state, hangAt)
	}

	// Exactly once means that a word's committed counts are 1, 2, 3 and so on.
	want, got := make(map[string][]string), make(map[string][]string)
	words := 0
	write := func(partition int32, lines ...string) {
		var records []record.Record
		for _, line := range lines {
			records = append(records, record.Record{Value: []byte(line)})
			for word := range strings.FieldsSeq(line) {
				want[word] = append(want[word], strconv.Itoa(len(want[word])+1))
				words++
			}
		}
		b.fill(t, input, partition, records...)
	}
	random := rand.New(rand.NewPCG(1, 2))
	prose := func() (lines []string) {
		for range 200 {
			lines = append(lines, fmt.Sprintf("w%d w%d w%d", random.IntN(5), random.IntN(20), random.IntN(50)))
		}
		return lines
	}
	committed := franz{}.open(t, source{addr: b.addr, topic: output, committed: true})
	counted := 0
	catchUp := func() {
		t.Helper()
		for _, r := range take(t, committed, words-counted) {
			got[string(r.Key)] = append(got[string(r.Key)], string(r.Value))
		}
		counted = words
		same(t, "counts", want, got)
	}

	written := franz{}.open(t, source{addr: b.addr, topic: output})
	for _, trap := range []string{"first-trap", "second-trap"} {
		app := start(trap)
		write(0, prose()...)
		write(1, prose()...)
		catchUp()

		// It dies with counts written and their transaction not committed.
		write(0, slices.Insert(prose(), 100, trap)...)
		write(1, prose()...)
		await(t, func() error {
			records, _ := written.Poll(t)
			if !slices.ContainsFunc(records, func(r record.Record) bool { return string(r.Key) == trap }) {
				return fmt.Errorf("no count of %s has been written", trap)
			}
			return nil
		})
		app.stop()
	}
	start("none")
	catchUp()
	// A count made twice would come before these.
	write(0, prose()...)
	write(1, prose()...)
	catchUp()
}
