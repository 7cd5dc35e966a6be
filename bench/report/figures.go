package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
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

	Kafka  string   // its version
	Length string   // of a turn
	Works  []string // all that the section has, measured or not
}

// figures is all that a run measured. Its exported methods are for the page's template.
type figures struct {
	results []*result
	texts   map[string]string // what each part printed, by its name

	// These are of the section that is being written.
	missing error // what was asked for and not measured
	charts  map[string]chart
}

// load reads JSON lines of results from the files *.jsonl, and what go test and the other parts printed
// from *.txt. If a figure was measured twice, the later one counts.
func load(dir string) (*figures, error) {
	f := &figures{texts: map[string]string{}}
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		name, kind, _ := strings.Cut(file.Name(), ".")
		if kind != "jsonl" && kind != "txt" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err == nil && kind == "jsonl" {
			err = f.addResults(data)
		} else if err == nil {
			f.texts[name] = string(data)
			err = f.addBenchmarks(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
	}
	return f, nil
}

func (f *figures) addResults(data []byte) error {
	for lines := json.NewDecoder(bytes.NewReader(data)); lines.More(); {
		r := new(result)
		if err := lines.Decode(r); err != nil {
			return err
		}
		if earlier := f.find(r.Section, r.Work, r.Unit); earlier != nil {
			*earlier = *r
		} else {
			f.results = append(f.results, r)
		}
	}
	return nil
}

// addBenchmarks puts what go test printed in the section "alone".
func (f *figures) addBenchmarks(output []byte) error {
	lines := benchfmt.NewReader(bytes.NewReader(output), "")
	for lines.Scan() {
		line, ok := lines.Result().(*benchfmt.Result)
		if !ok {
			continue
		}
		name := line.Name.String()
		if cores := strings.LastIndexByte(name, '-'); cores > 0 {
			name = name[:cores]
		}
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

// miss notes that the section which is being written lacks a figure.
func (f *figures) miss(what ...string) {
	f.missing = cmp.Or(f.missing, fmt.Errorf("%s was not measured", strings.Join(what, ": ")))
}

// get returns a placeholder for a figure that was not measured, and notes it as missing.
func (f *figures) get(section, work, unit string) *result {
	if r := f.find(section, work, unit); r != nil {
		return r
	}
	f.miss(section, work, unit)
	return &result{Ours: []float64{1}, Theirs: []float64{1}}
}

// beside is get for a figure that needs Kafka's too.
func (f *figures) beside(section, work, unit string) *result {
	r := f.get(section, work, unit)
	if r.Theirs == nil {
		f.miss(section, work, "Kafka")
		return &result{Ours: r.Ours, Theirs: []float64{1}}
	}
	return r
}

// of returns a section's results, in the order in which they ran.
func (f *figures) of(section string) []*result {
	results := slices.DeleteFunc(slices.Clone(f.results), func(r *result) bool { return r.Section != section })
	if len(results) == 0 {
		f.miss(section)
	}
	return results
}

// works lists all of a section's works, whether they were measured or not.
func (f *figures) works(section string) (works []string) {
	for _, r := range f.of(section) {
		works = r.Works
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
