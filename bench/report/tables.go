package main

import (
	"fmt"
	"regexp"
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
	text := heading("Record, partitions, replicas", "kauri", "Kafka", "Ratio", "Broker's ns", "Ratio", "Disk", "Consumed a second", "MiB")
	for _, work := range f.works(section) {
		text += row(append(f.produced(section, work), f.beside(section, work, "consumed a second").pair(), f.beside(section, work, "resident MiB").pair())...)
	}
	return text + f.elections(section)
}

// ReadyMade is the table of produce rates from the client that sends ready-made batches.
func (f *figures) ReadyMade() string {
	const section = "ready-made"
	text := heading("Record, partitions, replicas, records", "kauri", "Kafka", "Ratio", "Broker's ns", "Ratio", "Disk")
	for _, work := range f.works(section) {
		text += row(f.produced(section, work)...)
	}
	return text + f.elections(section)
}

// produced returns the cells that the tables of a producer at full load begin with.
func (f *figures) produced(section, work string) []string {
	rate, ns := f.beside(section, work, "produced a second"), f.beside(section, work, "produced: broker's ns")
	mark := ""
	if median(f.get(section, work, "produced: client's cores").Ours) >= clientBound {
		mark = " †"
	}
	return []string{shapes.Replace(work), spread(rate.Ours) + mark, spread(rate.Theirs), rate.ratio(), ns.pair(), ns.ratio(), f.disk(section, work)}
}

// disk is the cell for the bytes that were written, which not every file system tells.
func (f *figures) disk(section, work string) string {
	const unit = "disk bytes a byte"
	if f.find(section, work, unit) == nil {
		return "-"
	}
	return f.beside(section, work, unit).pair()
}

// elections is a remark on the changes of leader under load, if there were any.
func (f *figures) elections(section string) string {
	var ours, theirs float64
	for _, r := range f.of(section) {
		if r.Unit == "elections" {
			ours, theirs = ours+slices.Max(r.Ours), theirs+slices.Max(f.beside(section, r.Work, r.Unit).Theirs)
		}
	}
	if ours+theirs == 0 {
		return ""
	}
	return fmt.Sprintf("\nUnder this load kauri changed a leader %v times, and Kafka %v times.\n", ours, theirs)
}

// Acknowledgements is the table of waits for an acknowledgement under a steady load.
func (f *figures) Acknowledgements() string {
	const section = "acknowledgement"
	text := heading("Record, partitions, replicas", "p50 ms", "Ratio", "kauri's p99", "Kafka's p99", "Ratio", "Longest ms at the start", "Broker's ns", "Disk")
	for _, work := range f.works(section) {
		p50, p99 := f.beside(section, work, "p50 ms"), f.beside(section, work, "p99 ms")
		text += row(shapes.Replace(work), p50.pair(), p50.ratio(), spread(p99.Ours), spread(p99.Theirs), p99.ratio(),
			f.beside(section, work, "longest ms at the start").pair(), f.beside(section, work, "broker's ns").pair(), f.disk(section, work))
	}
	return text
}

// Latency is the table of delays from produce to consume.
func (f *figures) Latency() string {
	text := heading("Record, partitions, replicas", "Offered a second", "p50 ms", "kauri's p99", "Kafka's p99", "Ratio", "p99.9 ms")
	for _, work := range f.works("latency") {
		p99 := f.beside("latency", work, "p99 ms")
		text += row(shapes.Replace(work), short(median(f.beside("latency", work, "offered a second").Ours)), f.beside("latency", work, "p50 ms").pair(),
			spread(p99.Ours), spread(p99.Theirs), p99.ratio(), f.beside("latency", work, "p99.9 ms").pair())
	}
	return text
}

// CatchingUp is the table of a consumer that reads records which are fresh, cached or only on disk.
func (f *figures) CatchingUp() string {
	const section = "catching up"
	text := heading("Record, partitions, replicas", "Records", "kauri, a second", "Kafka", "Ratio", "Broker's ns", "Ratio")
	for _, work := range f.works(section) {
		name := shapes.Replace(work)
		for _, how := range []string{"fresh", "cached", "from disk"} {
			rate, ns := f.beside(section, work, how+" a second"), f.beside(section, work, how+": broker's ns")
			text += row(name, how, spread(rate.Ours), spread(rate.Theirs), rate.ratio(), ns.pair(), ns.ratio())
			name = ""
		}
	}
	return text
}

// Mirror is the table of a first copy, by kauri and by MirrorMaker 2 as shipped and tuned.
func (f *figures) Mirror() string {
	const section = "mirror"
	text := heading("Records", "Figure", "kauri", "MirrorMaker", "Ratio", "Tuned", "Ratio")
	for _, work := range f.works(section) {
		name := shapes.Replace(work)
		for _, unit := range []string{"copied a second", "peak resident MiB", "s to the first record"} {
			shipped := f.beside(section, work, unit)
			tuned := &result{Ours: shipped.Ours, Theirs: f.beside(section, work, "tuned: "+unit).Theirs}
			text += row(name, unit, spread(shipped.Ours), spread(shipped.Theirs), shipped.ratio(), spread(tuned.Theirs), tuned.ratio())
			name = ""
		}
	}
	return text
}

// Beside is a table with a row for each figure of a section, kauri's beside Kafka's. first heads
// its first column.
func (f *figures) Beside(section, first string) string {
	text := heading(first, "Figure", "kauri", "Kafka", "Ratio")
	for _, work := range f.works(section) {
		name := shapes.Replace(work)
		for _, r := range f.of(section) {
			if r.Work == work {
				r = f.beside(section, work, r.Unit)
				text += row(name, r.Unit, spread(r.Ours), spread(r.Theirs), r.ratio())
				name = ""
			}
		}
		if name != "" {
			f.miss(section, work)
		}
	}
	return text
}

// Columns is a table of kauri's figures alone, with a column for each work and a row for each unit.
func (f *figures) Columns(section, first string, units ...string) string {
	works := f.works(section)
	text := heading(append([]string{first}, works...)...)
	for _, unit := range units {
		cells := []string{unit}
		for _, work := range works {
			cells = append(cells, spread(f.get(section, work, unit).Ours))
		}
		text += row(cells...)
	}
	return text
}

// Method says how a section of the broker's figures was measured. If its works were measured in several
// runs that differ, it names each way.
func (f *figures) Method(section string) string {
	var ways []string
	for _, r := range f.of(section) {
		turns := max(len(r.Ours), len(r.Theirs)) // kauri has no figure of a tuned MirrorMaker's
		way := fmt.Sprint(turns, " turns")
		if turns == 1 {
			way = "one turn"
		}
		if r.Length != "" {
			way += " of " + r.Length
		}
		if r.Kafka != "" {
			way += ", beside Kafka " + r.Kafka
		}
		if !slices.Contains(ways, way) {
			ways = append(ways, way)
		}
	}
	return fmt.Sprintf("*On %s: %s.*", f.Machine(), strings.Join(ways, "; or "))
}

// Kafka is the version that a section was measured beside.
func (f *figures) Kafka(section string) (version string) {
	for _, r := range f.of(section) {
		version = r.Kafka
	}
	return version
}

// Machine names the cores that the run had.
func (f *figures) Machine() string { return f.Printed("machine") }

// Printed is what a part of the run printed, without its headings.
func (f *figures) Printed(part string) string {
	if f.texts[part] == "" {
		f.miss(part)
	}
	return strings.TrimSpace(printedHeading.ReplaceAllString(f.texts[part], ""))
}

var printedHeading = regexp.MustCompile(`\n#.*\n`)

// Alone gives the median of a figure that go test printed, divided to change its unit.
func (f *figures) Alone(name, unit string, divisor float64) string {
	return short(median(f.get("alone", name, unit).Ours) / divisor)
}

// Spread is [figures.Alone] with how far its rounds lie apart.
func (f *figures) Spread(name, unit string) string { return spread(f.get("alone", name, unit).Ours) }

// Ratio divides the figure of one Go benchmark by that of another.
func (f *figures) Ratio(name, other, unit string) string {
	return fmt.Sprintf("%.2f", median(f.get("alone", name, unit).Ours)/median(f.get("alone", other, unit).Ours))
}

// ClientBound is for the page to state.
func (*figures) ClientBound() float64 { return clientBound }

// Sizes are the numbers of keys in the compaction benchmark.
func (*figures) Sizes() []string { return []string{"1M", "10M"} }

// Table is the table that a part of the run printed, without the words before it.
func (f *figures) Table(part string) string {
	text := f.Printed(part)
	return text[strings.Index(text, "\n|")+1:]
}

// Scattered is the table of durable appends to many logs. The chart beside it has those of 100 B.
func (f *figures) Scattered() string {
	rate := func(logs int, inSet bool) []float64 {
		return f.get("alone", fmt.Sprintf("ScatteredAppend/logs=%d/set=%t/size=1KiB", logs, inSet), "records/s").Ours
	}
	text := heading("1 KiB records a second", "Opened alone", "In a Set") + row("1 log", spread(rate(1, false)), "-")
	for _, logs := range []int{128, 2000} {
		text += row(fmt.Sprint(logs, " logs"), spread(rate(logs, false)), spread(rate(logs, true)))
	}
	return text
}
