//go:build linux

package speed

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

var (
	measure  = flag.Bool("measure", false, "run the comparison, which takes many minutes and wants an idle machine")
	rounds   = flag.Int("rounds", 3, "measured turns of each broker at each work, after one to warm up")
	only     = flag.String("only", "", "only the work whose section and name match this regular expression")
	warmTime = flag.Duration("warm", 20*time.Second, "the load that Kafka gets before any work, for each node")
	alone    = flag.Bool("alone", false, "leave Kafka out, as for profiling")
	profiles = flag.Int("pprof", 0, "have kauri's nodes serve profiles, from this port on")
	logs     = flag.Bool("logs", false, "show what the brokers log")
	out      = flag.String("out", "", "append the figures to this file, as JSON lines")
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// figures are by unit.
type figures map[string]float64

// A work is set up once on each system. That gives the turn, which is then repeated.
type work struct {
	section, name string
	nodes         int
	oursOnly      bool
	noWarmUp      bool // for what the JVM's state has no part in
	setUp         func(t *testing.T, s *system) (turn func() figures)
}

// A result has one figure for each round.
type result struct {
	Section string    `json:"section"`
	Work    string    `json:"work"`
	Unit    string    `json:"unit"`
	Ours    []float64 `json:"ours"`
	Theirs  []float64 `json:"theirs,omitempty"`
}

// results has what has been measured so far, by section, work and unit.
var results = map[[3]string]*result{}

func TestBesideKafka(t *testing.T) {
	if !*measure {
		t.Skip("needs -measure")
	}
	for _, nodes := range []int{1, 3} {
		chosen := slices.DeleteFunc(allWorks(), func(w work) bool {
			return w.nodes != nodes || !regexp.MustCompile(*only).MatchString(w.section+": "+w.name)
		})
		if len(chosen) == 0 {
			continue
		}
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			systems := []*system{startKauri(t, nodes)}
			if !*alone {
				systems = append(systems, startKafka(t, nodes))
			}
			warmUp := sync.OnceFunc(func() {
				if !*alone {
					t.Run("warm up", systems[1].warmUp)
				}
			})
			for _, w := range chosen {
				if w.section != "start" {
					warmUp()
				}
				t.Run(w.section+": "+w.name, func(t *testing.T) { w.compare(t, systems) })
			}
		})
	}
}

func (w work) compare(t *testing.T, systems []*system) {
	if w.oursOnly {
		systems = systems[:1]
	}
	var turns []func() figures
	for _, s := range systems {
		turns = append(turns, w.setUp(t, s))
	}
	var fresh []*result
	for round := range *rounds + 1 {
		for i := 0; i < len(turns) && (round > 0 || !w.noWarmUp); i++ {
			who := (round + i) % len(turns)
			// On a virtual machine, pages that were in use a moment ago are several times
			// cheaper than others. So every turn starts with those of the turn before.
			for _, s := range systems {
				s.dropCache(t)
			}
			for unit, figure := range turns[who]() {
				key := [3]string{w.section, w.name, unit}
				if results[key] == nil {
					results[key] = &result{Section: w.section, Work: w.name, Unit: unit}
					fresh = append(fresh, results[key])
				}
				if r := results[key]; round > 0 && who == 0 {
					r.Ours = append(r.Ours, figure)
				} else if round > 0 {
					r.Theirs = append(r.Theirs, figure)
				}
			}
		}
	}
	slices.SortFunc(fresh, func(a, b *result) int { return slices.Compare([]byte(a.Unit), []byte(b.Unit)) })
	for _, r := range fresh {
		r.publish(t)
	}
}

func (r *result) publish(t *testing.T) {
	fmt.Printf("  %-32s kauri %-28s", r.Unit, spread(r.Ours))
	if r.Theirs != nil {
		fmt.Printf(" Kafka %-28s %.2fx", spread(r.Theirs), median(r.Ours)/median(r.Theirs))
	}
	fmt.Println()
	if *out != "" {
		file, err := os.OpenFile(*out, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
		must(t, err)
		must(t, json.NewEncoder(file).Encode(r))
		must(t, file.Close())
	}
}

func quantile(figures []float64, share float64) float64 {
	return slices.Sorted(slices.Values(figures))[int(share*float64(len(figures)))]
}

func median(figures []float64) float64 { return quantile(figures, 0.5) }

func spread(figures []float64) string {
	return fmt.Sprintf("%.4g (%.4g to %.4g)", median(figures), slices.Min(figures), slices.Max(figures))
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
