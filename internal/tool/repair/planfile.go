package repair

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	planMagic = "kauri repair in progress, format 1\n"
	// stagedExt ends a new file's name until it is in place. Kafka ignores it.
	stagedExt    = ".repair"
	planFileName = "kauri.plan" + stagedExt // staged like any file, then renamed over the mark
)

// A planFile stands in the mark's place while files are being renamed. It does not parse as
// a mark, so the log cannot be opened half repaired.
type planFile struct {
	Report Report
	Backup string
	Logs   map[string]int64 // the size of each .log file before
}

func (f planFile) encode() ([]byte, error) {
	body, err := json.Marshal(f)
	return append(planHead(body), body...), err
}

func planHead(body []byte) []byte {
	return fmt.Appendf(nil, "%s%016x\n", planMagic, xxhash.Sum64(body))
}

func decodePlanFile(data []byte) (f planFile, ok bool) {
	body := data[min(len(data), len(planHead(nil))):]
	if !bytes.HasPrefix(data, planHead(body)) || json.Unmarshal(body, &f) != nil {
		return f, false
	}
	return f, !slices.ContainsFunc(f.Report.Changes, func(c Change) bool { return c.File != filepath.Base(c.File) })
}

// resume adopts the plan of an interrupted repair, if it can still be finished.
func (p *Plan) resume() (bool, error) {
	data, err := p.dir.Read(manifest.MarkName, math.MaxInt32)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	f, ok := decodePlanFile(data)
	if !ok {
		return false, nil
	}
	if !p.fits(f) {
		p.Notes = append(p.Notes, fmt.Sprintf("An earlier repair was interrupted, and the segments have changed since, so it cannot be finished. Its originals are in %s.", f.Backup))
		return false, nil
	}
	p.Report, p.Backup = f.Report, f.Backup
	if p.Written == nil { // the file may be from a release that wrote no markers
		p.Written = []Marker{}
	}
	p.Notes = append(p.Notes, fmt.Sprintf("This repair was interrupted, and can only be finished as planned or undone. Its originals are in %s.", f.Backup))
	return true, nil
}

// fits reports whether each segment is as the interrupted repair found it or left it.
// Otherwise another program has written to the log since.
func (p *Plan) fits(f planFile) bool {
	want := map[string]int64{}
	maps.Copy(want, f.Logs)
	for _, c := range f.Report.Changes {
		_, isLog := p.logs[c.File]
		switch {
		case c.Action == Remove && !p.has(c.File):
			delete(want, c.File)
		case c.Action == Remove || p.has(c.File+stagedExt):
		case !p.has(c.File) || c.File == manifest.MarkName:
			return false
		case isLog:
			want[c.File] = c.NewBytes
		}
	}
	return maps.Equal(want, p.logs)
}
