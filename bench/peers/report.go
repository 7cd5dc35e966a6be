package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// A series is one contestant's samples, a round each.
type series struct {
	rates, allocations []float64
}

// results are one row's series at one size.
type results map[*contestant]series

// save appends the rates in the form that bench/report reads.
func (got results) save(path, work string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	for who, s := range got {
		err = errors.Join(err, json.NewEncoder(file).Encode(struct {
			Section, Work, Unit string
			Ours                []float64
		}{"peers", work, who.name, s.rates}))
	}
	return errors.Join(err, file.Close())
}

func (t *table) heading() string {
	cells := []string{"Work", "Record"}
	for _, c := range t.columns {
		cells = append(cells, c.name)
	}
	return heading(append(cells, "Against", "Ratio", "Spread", "Target", "Result")...)
}

// lines renders a row: its rates, and a line for each goal.
func (t *table) lines(r *row, size int, got results) string {
	cells := []string{r.title, byteSize(int64(size))}
	for _, c := range t.columns {
		if s, ok := got[c]; ok {
			cells = append(cells, rate(median(s.rates)))
		} else {
			cells = append(cells, "-")
		}
	}
	var text strings.Builder
	for _, g := range r.goals {
		text.WriteString(line(append(cells, g.judge(got[t.columns[0]], got, g.target(r, size))...)...))
		clear(cells)
	}
	return text.String()
}

// judge returns the cells from Against to Result. The ratio is of medians, and
// the spread is the lowest and highest ratio within a round.
func (g goal) judge(ours series, got results, target float64) []string {
	var best *contestant
	for _, c := range g.against {
		if s, ok := got[c]; ok && (best == nil || median(s.rates) > median(got[best].rates)) {
			best = c
		}
	}
	if best == nil || len(ours.rates) == 0 {
		return []string{"-", "-", "-", "-", "-"}
	}
	ratio := median(ours.rates) / median(got[best].rates)
	ratios := make([]float64, len(ours.rates))
	for round := range ratios {
		ratios[round] = ours.rates[round] / got[best].rates[round]
	}
	cells := []string{best.name, fmt.Sprintf("%.2fx", ratio), fmt.Sprintf("%.2f to %.2f", slices.Min(ratios), slices.Max(ratios))}
	switch {
	case target == 0:
		return append(cells, "-", "-")
	case g.noAllocation:
		// Growing an index now and then is not an allocation a call.
		allocations := median(ours.allocations)
		return append(cells, fmt.Sprintf("%gx, no allocation", target),
			fmt.Sprintf("%s, %.3f a call", verdict(ratio >= target && allocations < 0.01), allocations))
	}
	return append(cells, fmt.Sprintf("%gx", target), verdict(ratio >= target))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func heading(cells ...string) string {
	return "\n" + line(cells...) + line(slices.Repeat([]string{"---"}, len(cells))...)
}

func rate(perSecond float64) string {
	switch {
	case perSecond >= 999_500:
		return fmt.Sprintf("%.3gM", perSecond/1e6)
	case perSecond >= 999.5:
		return fmt.Sprintf("%.3gk", perSecond/1e3)
	}
	return fmt.Sprintf("%.3g", perSecond)
}

func byteSize(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB"}
	for ; value >= 1024 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	return fmt.Sprintf("%.4g %s", value, units[0])
}
