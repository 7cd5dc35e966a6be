package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// clientBound is the share of a core above which the client's one producing goroutine limits the
// rate.
const clientBound = 0.9

func row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func heading(cells ...string) string {
	return row(cells...) + row(slices.Repeat([]string{"---"}, len(cells))...)
}

var shapes = strings.NewReplacer("1024 B", "1 KiB", " partition(s)", "", " replica(s)", "", " 1 client(s)", " 1 client", " 1 producer(s)", " 1 producer", "(s)", "s")

func (r *result) ratio() string { return fmt.Sprintf("%.2f", median(r.Ours)/median(r.Theirs)) }

func (r *result) pair() string { return short(median(r.Ours)) + " / " + short(median(r.Theirs)) }

// Streams is the table of produce and consume rates for one way to sync.
func (f *figures) Streams(section string) string {
	text := heading("Record, partitions, replicas", "kauri", "Kafka", "Ratio", "Broker's ns", "Ratio", "Consumed a second", "MiB", "Ratio")
	for _, work := range f.works(section) {
		produced, ns, memory := f.get(section, work, "produced a second"), f.get(section, work, "produced: broker's ns"), f.get(section, work, "resident MiB")
		mark := ""
		if median(f.get(section, work, "produced: client's cores").Ours) >= clientBound {
			mark = " †"
		}
		text += row(shapes.Replace(work), spread(produced.Ours)+mark, spread(produced.Theirs), produced.ratio(),
			ns.pair(), ns.ratio(), f.get(section, work, "consumed a second").pair(), memory.pair(), memory.ratio())
	}
	return text
}

// Latency is the table of delays from produce to consume.
func (f *figures) Latency() string {
	text := heading("Record, partitions, replicas", "Offered a second", "p50 ms", "kauri's p99", "Kafka's p99", "Ratio", "p99.9 ms")
	for _, work := range f.works("latency") {
		p99 := f.get("latency", work, "p99 ms")
		text += row(shapes.Replace(work), short(median(f.get("latency", work, "offered a second").Ours)), f.get("latency", work, "p50 ms").pair(),
			spread(p99.Ours), spread(p99.Theirs), p99.ratio(), f.get("latency", work, "p99.9 ms").pair())
	}
	return text
}

// CatchingUp is the table of a consumer that reads records which are fresh, cached or only on disk.
func (f *figures) CatchingUp() string {
	const section = "catching up"
	text := heading("Record, partitions, replicas", "Records", "kauri, a second", "Kafka", "Ratio", "Broker's ns", "Ratio")
	works := f.works(section)
	if len(works) == 0 {
		f.missing = errors.Join(f.missing, fmt.Errorf("%s was not measured", section))
	}
	for _, work := range works {
		name := shapes.Replace(work)
		for _, how := range []string{"fresh", "cached", "from disk"} {
			rate, ns := f.get(section, work, how+" a second"), f.get(section, work, how+": broker's ns")
			text += row(name, how, spread(rate.Ours), spread(rate.Theirs), rate.ratio(), ns.pair(), ns.ratio())
			name = ""
		}
	}
	return text
}

// Beside is a table with a row for each figure of a section, kauri's beside Kafka's. first heads
// its first column.
func (f *figures) Beside(section, first string) string {
	text, last := heading(first, "Figure", "kauri", "Kafka", "Ratio"), ""
	for _, r := range f.results {
		if r.Section == section {
			name := shapes.Replace(r.Work)
			if r.Work == last {
				name = ""
			}
			text, last = text+row(name, r.Unit, spread(r.Ours), spread(r.Theirs), r.ratio()), r.Work
		}
	}
	if last == "" {
		f.missing = errors.Join(f.missing, fmt.Errorf("%s was not measured", section))
	}
	return text
}

// Crowded has a column for each number of partitions.
func (f *figures) Crowded(units ...string) string {
	counts := f.works("partitions")
	text := heading(append([]string{"Partitions"}, counts...)...)
	for _, unit := range units {
		cells := []string{unit}
		for _, count := range counts {
			cells = append(cells, spread(f.get("partitions", count, unit).Ours))
		}
		text += row(cells...)
	}
	return text
}

// Alone gives the median of a figure that go test printed, divided to change its unit.
func (f *figures) Alone(name, unit string, divisor float64) string {
	return short(median(f.get("alone", name, unit).Ours) / divisor)
}

// Elections counts the changes of leader under full load.
func (f *figures) Elections() string {
	var ours, theirs float64
	for _, r := range f.results {
		if r.Unit == "elections" {
			ours, theirs = ours+slices.Max(r.Ours), theirs+slices.Max(r.Theirs)
		}
	}
	return fmt.Sprintf("kauri changed a leader %v times and Kafka %v times", ours, theirs)
}

// ClientBound is for the page to state.
func (*figures) ClientBound() float64 { return clientBound }

// Sizes are the numbers of keys in the compaction benchmark.
func (*figures) Sizes() []string { return []string{"1M", "10M"} }
