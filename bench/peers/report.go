package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// results has the rates of one row at one size: for each contestant, one a round.
type results map[*contestant][]float64

// save appends the rates in the form that bench/report reads.
func (got results) save(path, work string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	for who, rates := range got {
		err = errors.Join(err, json.NewEncoder(file).Encode(struct {
			Section, Work, Unit string
			Ours                []float64
		}{"peers", work, who.name, rates}))
	}
	return errors.Join(err, file.Close())
}

func (t *table) heading() string {
	cells := []string{"Work", "Record"}
	for _, c := range t.columns {
		cells = append(cells, c.name)
	}
	return t.title + heading(append(cells, "Against", "Ratio", "Spread")...)
}

// lines renders a row: its rates, and a line for each comparison.
func (t *table) lines(r *row, size int, got results) string {
	cells := []string{r.title, byteSize(int64(size))}
	for _, c := range t.columns {
		if rates, ok := got[c]; ok {
			cells = append(cells, rate(median(rates)))
		} else {
			cells = append(cells, "-")
		}
	}
	var text strings.Builder
	for _, others := range r.against {
		text.WriteString(line(append(cells, got.compare(t.columns[0], others)...)...))
		clear(cells)
	}
	return text.String()
}

// compare returns the cells Against, Ratio and Spread, for the fastest of others. The ratio is of
// medians, and the spread is the lowest and highest ratio within a round.
func (got results) compare(ours *contestant, others []*contestant) []string {
	var best *contestant
	for _, c := range others {
		if got[c] != nil && (best == nil || median(got[c]) > median(got[best])) {
			best = c
		}
	}
	if best == nil || got[ours] == nil {
		return []string{"-", "-", "-"}
	}
	var ratios []float64
	for round, rate := range got[ours] {
		ratios = append(ratios, rate/got[best][round])
	}
	return []string{best.name, fmt.Sprintf("%.2fx", median(got[ours])/median(got[best])), fmt.Sprintf("%.2f to %.2f", slices.Min(ratios), slices.Max(ratios))}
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
