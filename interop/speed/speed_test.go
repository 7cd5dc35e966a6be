//go:build linux

package speed

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

var (
	measure = flag.Bool("measure", false, "run the comparison, which takes minutes and wants an idle machine")
	rounds  = flag.Int("rounds", 3, "measured turns of each broker at each work, after one to warm up")
	only    = flag.String("work", "", "only the work whose name matches this regular expression")
)

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// A work gives one figure for each of its units.
type work struct {
	name  string
	units []string
	turn  func(t *testing.T, s *server) []float64
}

func TestBesideKafka(t *testing.T) {
	if !*measure {
		t.Skip("needs -measure")
	}
	servers := []*server{startKauri(t), startKafka(t)}
	var report strings.Builder
	report.WriteString("| Work | Figure | kauri | Kafka | kauri / Kafka |\n| --- | --- | --- | --- | --- |\n")
	line := func(name, unit string, ours, theirs []float64) {
		fmt.Fprintf(&report, "| %s | %s | %s | %s | %.2f |\n", name, unit, spread(ours), spread(theirs), median(ours)/median(theirs))
	}
	once := func(name, unit string, figure func(*server) float64) {
		line(name, unit, []float64{figure(servers[0])}, []float64{figure(servers[1])})
	}
	once("Start to first acknowledgement", "ms", func(s *server) float64 { return s.firstAck.Seconds() * 1000 })
	time.Sleep(3 * time.Second)
	once("Idle", "resident MiB", func(s *server) float64 { return s.residentMiB(t) })

	for _, w := range works {
		if !regexp.MustCompile(*only).MatchString(w.name) {
			continue
		}
		figures := [2][][]float64{make([][]float64, len(w.units)), make([][]float64, len(w.units))}
		for round := range *rounds + 1 {
			for turn := range servers {
				who := (round + turn) % len(servers)
				syscall.Sync()
				for unit, figure := range w.turn(t, servers[who]) {
					if round > 0 {
						figures[who][unit] = append(figures[who][unit], figure)
					}
				}
			}
		}
		for i, unit := range w.units {
			line(w.name, unit, figures[0][i], figures[1][i])
			w.name = ""
		}
	}
	once("After all that", "resident MiB", func(s *server) float64 { return s.residentMiB(t) })
	fmt.Print(report.String())
}

func quantile(figures []float64, share float64) float64 {
	return slices.Sorted(slices.Values(figures))[int(share*float64(len(figures)))]
}

func median(figures []float64) float64 { return quantile(figures, 0.5) }

func spread(figures []float64) string {
	if len(figures) == 1 {
		return short(figures[0])
	}
	return fmt.Sprintf("%s (%s to %s)", short(median(figures)), short(slices.Min(figures)), short(slices.Max(figures)))
}

func short(n float64) string {
	switch {
	case n >= 999_500:
		return fmt.Sprintf("%.3gM", n/1e6)
	case n >= 999.5:
		return fmt.Sprintf("%.3gk", n/1e3)
	}
	return fmt.Sprintf("%.3g", n)
}
