package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/perf/benchfmt"
)

// A result is one figure, with a value for each round: kauri's in Ours, and Kafka's in Theirs.
type result struct {
	Section, Work, Unit string
	Ours, Theirs        []float64
}

// figures is all that a run measured.
type figures struct {
	results []*result
	Peers   string // as bench/peers printed it
	CPU     string
	missing error // what was asked for and not measured
	absent  error // the raw files that are not there
}

func load(dir string) (*figures, error) {
	f, files := new(figures), map[string][]byte{}
	for _, name := range []string{"peers.txt", "peers.jsonl", "alone.txt", "kafka.jsonl"} {
		var err error
		if files[name], err = os.ReadFile(filepath.Join(dir, name)); errors.Is(err, fs.ErrNotExist) {
			f.absent = errors.Join(f.absent, err)
		} else if err != nil {
			return nil, err
		}
	}
	f.Peers = string(files["peers.txt"])
	for lines := json.NewDecoder(bytes.NewReader(slices.Concat(files["peers.jsonl"], files["kafka.jsonl"]))); lines.More(); {
		f.results = append(f.results, new(result))
		if err := lines.Decode(f.results[len(f.results)-1]); err != nil {
			return nil, err
		}
	}
	return f, f.addBenchmarks(files["alone.txt"])
}

// addBenchmarks puts what go test printed in the section "alone".
func (f *figures) addBenchmarks(output []byte) error {
	lines := benchfmt.NewReader(bytes.NewReader(output), "alone.txt")
	for lines.Scan() {
		line, ok := lines.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		name := line.Name.String()
		if cores := strings.LastIndexByte(name, '-'); cores > 0 {
			name = name[:cores]
		}
		f.CPU = line.GetConfig("cpu")
		for _, v := range line.Values {
			if v.OrigUnit != "" {
				v.Value, v.Unit = v.OrigValue, v.OrigUnit
			}
			r := f.find("alone", name, v.Unit)
			if r == nil {
				r = &result{Section: "alone", Work: name, Unit: v.Unit}
				f.results = append(f.results, r)
			}
			r.Ours = append(r.Ours, v.Value)
		}
	}
	return lines.Err()
}

func (f *figures) find(section, work, unit string) *result {
	for _, r := range f.results {
		if r.Section == section && r.Work == work && r.Unit == unit {
			return r
		}
	}
	return nil
}

// get returns a placeholder for a figure that was not measured, and notes it in missing, so that
// one run reports every gap.
func (f *figures) get(section, work, unit string) *result {
	if r := f.find(section, work, unit); r != nil {
		return r
	}
	f.missing = errors.Join(f.missing, fmt.Errorf("%s: %s: %s was not measured", section, work, unit))
	return &result{Ours: []float64{1}, Theirs: []float64{1}}
}

// works lists a section's workloads in the order in which they ran.
func (f *figures) works(section string) (works []string) {
	for _, r := range f.results {
		if r.Section == section && !slices.Contains(works, r.Work) {
			works = append(works, r.Work)
		}
	}
	return works
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func short(n float64) string {
	switch {
	case n >= 999_500:
		return fmt.Sprintf("%.3gM", n/1e6)
	case n >= 9995:
		return fmt.Sprintf("%.3gk", n/1e3)
	case n >= 99.95:
		return fmt.Sprintf("%.0f", n)
	}
	return fmt.Sprintf("%.3g", n)
}

// spread gives the median, and how far the farthest round is from it.
func spread(values []float64) string {
	middle := median(values)
	if far := max(slices.Max(values)-middle, middle-slices.Min(values)); far >= middle/200 && middle > 0 {
		return fmt.Sprintf("%s ±%.0f%%", short(middle), 100*far/middle)
	}
	return short(middle)
}
