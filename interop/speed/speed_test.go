//go:build linux

package speed

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

var (
	measure      = flag.Bool("measure", false, "run the comparison, which takes many minutes and wants an idle machine")
	rounds       = flag.Int("rounds", 3, "measured turns of each broker at each work, after one to warm up")
	only         = flag.String("only", "", "only the work whose section and name match this regular expression")
	warmTime     = flag.Duration("warm", 20*time.Second, "the load that Kafka gets before any work, for each node")
	turnTime     = flag.Duration("turn", 1500*time.Millisecond, "the length of a turn at full load")
	steadyTime   = flag.Duration("steady", 24*time.Second, "the length of a turn at a fixed rate, which should span the journal's checkpoints")
	batchRecords = flag.Int("batch", 0, "the records in each ready-made batch, in place of each row's own number")
	shrink       = flag.Int("shrink", 1, "divide the large counts of partitions, topics and segments by this, to try a work")
	alone        = flag.Bool("alone", false, "leave Kafka out, as for profiling")
	other        = flag.String("other", "", "the absolute path of another kauri binary, which takes turns too")
	profiles     = flag.String("profiles", "", "write CPU profiles of kauri's nodes under load to this directory, given as an absolute path")
	flush        = flag.Bool("flush", false, "in the section sick, have Kafka sync every write as kauri does, which is not its default")
	logs         = flag.Bool("logs", false, "show what the brokers log")
	out          = flag.String("out", "", "append the figures to this file, as JSON lines")
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// figures are by unit.
type figures map[string]float64

// A field says which systems take part in a work.
type field int

const (
	everySystem field = iota
	everyBuild        // of kauri
	thisBuildOnly
)

// A work is set up once on each system. That gives the turn, which is then repeated.
type work struct {
	section, name string
	nodes         int // of the systems that works share; 0 if each turn starts its own
	field         field
	noWarmUp      bool   // for what the JVM's state has no part in, or whose turns warm up by themselves
	length        string // of a turn, if it is fixed
	setUp         func(t *testing.T, s *system) (turn func() figures)
}

func (w work) admits(s *system) bool {
	return w.field == everySystem || s.name == thisBuild || w.field == everyBuild && s.name == otherBuild
}

// A result has one figure for each round. bench/report reads it.
type result struct {
	Section string `json:"section"`
	Work    string `json:"work"`
	Unit    string `json:"unit"`
	Ours    series `json:"ours"`
	Theirs  series `json:"theirs,omitempty"` // Kafka's
	Other   series `json:"other,omitempty"`  // those of -other

	Kafka  string `json:"kafka,omitempty"` // its version
	Length string `json:"length,omitempty"`
	// Works are all that the section has, so that a part of it does not pass for the whole.
	Works []string `json:"works"`
}

// A series has a figure for each round.
type series []float64

// MarshalJSON writes null for a pause that did not end.
func (s series) MarshalJSON() ([]byte, error) {
	figures := make([]*float64, len(s))
	for i := range s {
		if s[i] != endless {
			figures[i] = &s[i]
		}
	}
	return json.Marshal(figures)
}

// endless stands for a pause that outlasted longestPause. It sorts after every figure.
var endless = math.Inf(1)

// results has what has been measured so far, by section, work and unit.
var results = map[[3]string]*result{}

func TestBesideKafka(t *testing.T) {
	if !*measure {
		t.Skip("needs -measure")
	}
	runWorks(t)
}

// TestTheWorksRun keeps the suite from rotting between measurements. Each work checks what it reads back.
func TestTheWorksRun(t *testing.T) {
	if *measure {
		t.Skip("it would change the measurement's flags")
	}
	*only = `^(ready-made|acknowledgement|limits): (1024 B, 1 partition.*1 replica|.*segments)`
	*alone, *rounds, *shrink, *turnTime, *steadyTime = true, 1, 50, 50*time.Millisecond, 100*time.Millisecond
	runWorks(t)
	for _, section := range []string{"ready-made", "acknowledgement", "limits"} {
		if !slices.ContainsFunc(slices.Collect(maps.Values(results)), func(r *result) bool { return r.Section == section && median(r.Ours) > 0 }) {
			t.Errorf("%s gave no figure", section)
		}
	}
}

func runWorks(t *testing.T) {
	pattern, err := regexp.Compile(*only)
	must(t, err)
	binary := buildKauri(t)
	for _, nodes := range []int{1, 3, 0} {
		chosen := slices.DeleteFunc(allWorks(), func(w work) bool {
			return w.nodes != nodes || !pattern.MatchString(w.section+": "+w.name)
		})
		if len(chosen) == 0 {
			continue
		}
		if nodes == 0 {
			// These mount file systems, trace processes or fetch MirrorMaker, so they run only when asked for.
			if *only != "" {
				t.Run("own nodes", func(t *testing.T) { runOnOwnNodes(t, chosen, binary) })
			}
			continue
		}
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			systems := []*system{startKauri(t, thisBuild, binary, nodes)}
			if *other != "" {
				systems = append(systems, startKauri(t, otherBuild, *other, nodes))
			}
			warmUp := func() {}
			if !*alone && slices.ContainsFunc(chosen, func(w work) bool { return w.field == everySystem }) {
				theirs := startKafka(t, nodes)
				systems = append(systems, theirs)
				warmUp = sync.OnceFunc(func() { t.Run("warm up", theirs.warmUp) })
			}
			for _, w := range chosen {
				if w.section != "start" {
					warmUp()
				}
				t.Run(w.section+": "+w.name, func(t *testing.T) { w.compare(t, systems) })
			}
		})
	}
}

// runOnOwnNodes gives the works systems without nodes, which only say what a turn is to start.
func runOnOwnNodes(t *testing.T, works []work, binary string) {
	systems := []*system{{name: thisBuild, binary: binary}}
	if *other != "" {
		systems = append(systems, &system{name: otherBuild, binary: *other})
	}
	if !*alone {
		systems = append(systems, &system{name: realKafka})
	}
	for _, w := range works {
		t.Run(w.section+": "+w.name, func(t *testing.T) { w.compare(t, systems) })
	}
}

// compare has the systems take turns, in an order that rotates. Round 0 only warms up.
func (w work) compare(t *testing.T, all []*system) {
	systems := slices.DeleteFunc(slices.Clone(all), func(s *system) bool { return !w.admits(s) })
	var turns []func() figures
	for _, s := range systems {
		turns = append(turns, w.setUp(t, s))
	}
	byUnit := map[string]*result{}
	for round := range *rounds + 1 {
		for i := 0; i < len(turns) && (round > 0 || !w.noWarmUp); i++ {
			who := (round + i) % len(turns)
			for _, s := range systems {
				if s != systems[who] {
					s.awaitRest(t)
				}
				// On a virtual machine, pages that were in use a moment ago are several times
				// cheaper than others. So every turn starts with those of the turn before.
				s.dropCache(t)
			}
			got := turns[who]()
			if round == 0 {
				continue
			}
			for unit, figure := range got {
				if byUnit[unit] == nil {
					byUnit[unit] = w.newResult(unit)
				}
				byUnit[unit].add(t, systems[who], figure)
			}
		}
	}
	for _, unit := range slices.Sorted(maps.Keys(byUnit)) {
		results[[3]string{w.section, w.name, unit}] = byUnit[unit]
		byUnit[unit].publish(t)
	}
}

func (w work) newResult(unit string) *result {
	r := &result{Section: w.section, Work: w.name, Unit: unit, Length: w.length}
	for _, sibling := range allWorks() {
		if sibling.section == w.section {
			r.Works = append(r.Works, sibling.name)
		}
	}
	return r
}

func (r *result) add(t *testing.T, from *system, figure float64) {
	switch from.name {
	case thisBuild:
		r.Ours = append(r.Ours, figure)
	case otherBuild:
		r.Other = append(r.Other, figure)
	case realKafka:
		r.Theirs, r.Kafka = append(r.Theirs, figure), kafkaVersion(t)
	}
}

func (r *result) publish(t *testing.T) {
	fmt.Printf("  %-32s %s %-32s", r.Unit, thisBuild, spread(r.Ours))
	if r.Theirs != nil {
		fmt.Printf(" %s %-32s %s", realKafka, spread(r.Theirs), ratio(r.Ours, r.Theirs))
	}
	if r.Other != nil {
		fmt.Printf(" %s %-32s %s", otherBuild, spread(r.Other), ratio(r.Ours, r.Other))
	}
	fmt.Println()
	if *out != "" && !t.Failed() {
		file, err := os.OpenFile(*out, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
		must(t, err)
		must(t, json.NewEncoder(file).Encode(r))
		must(t, file.Close())
	}
}

func quantile(figures []float64, share float64) float64 {
	return slices.Sorted(slices.Values(figures))[int(share*float64(len(figures)))]
}

func median(figures []float64) float64 {
	sorted := slices.Sorted(slices.Values(figures))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func spread(figures []float64) string {
	if len(figures) == 0 {
		return "not measured"
	}
	return fmt.Sprintf("%s (%s to %s)", format(median(figures)), format(slices.Min(figures)), format(slices.Max(figures)))
}

func format(figure float64) string {
	if figure == endless {
		return fmt.Sprintf("over %v s", longestPause.Seconds())
	}
	return fmt.Sprintf("%.4g", figure)
}

// ratio compares the medians. It is empty where there is nothing to divide.
func ratio(ours, theirs []float64) string {
	if len(ours) == 0 || median(ours) == endless || median(theirs) == endless || median(theirs) == 0 {
		return ""
	}
	return fmt.Sprintf("%.2fx", median(ours)/median(theirs))
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
