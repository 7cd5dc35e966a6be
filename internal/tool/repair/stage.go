package repair

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// stage durably writes every new file beside the one that it is to replace, and the plan file.
func (p *Plan) stage(plan []byte) error {
	if err := p.unstage(); err != nil {
		return err
	}
	if p.createsAside() {
		// A set-aside file expires by its own modification time, so it must not take the segment's.
		from := p.dir.File(p.stranded.from.name)
		if err := p.stageFile(p.SetAside, model{path: from}, writeCopy(p.dir.FS, from, p.stranded.position, p.stranded.size())); err != nil {
			return err
		}
	}
	for _, out := range p.outputs {
		if err := p.stageSegment(out); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.sideFiles)) {
		if err := p.stageFile(name, p.like(name), writeBytes(p.sideFiles[name])); err != nil {
			return err
		}
	}
	if err := writeFile(p.dir.FS, p.dir.File(planFileName), p.like(manifest.MarkName), writeBytes(plan)); err != nil {
		return err
	}
	return p.dir.Sync()
}

func (p *Plan) stageSegment(out *output) (err error) {
	if !out.newIndexes {
		return nil
	}
	x := segment.NewIndexer(out.entry.Base, out.open)
	copyBatches := func(w io.Writer) error { return p.copyBatches(out, x, w) }
	// The batches may come from a file of another name, and must stay as private as that.
	source := p.like(cmp.Or(out.from.name, manifest.LogName(out.entry.Base)))
	if out.inPlace {
		err = copyBatches(io.Discard)
	} else {
		err = p.stageFile(manifest.LogName(out.entry.Base), source, copyBatches)
	}
	files := x.Files()
	contents := [...][]byte{files.Index, files.TimeIndex, files.TxnIndex}
	for i, name := range manifest.IndexNames(out.entry.Base) {
		like := model{path: source.path}
		if p.has(name) {
			like = p.like(name)
		}
		if err == nil && (len(contents[i]) > 0 || !strings.HasSuffix(name, segment.TxnIndexExt)) {
			err = p.stageFile(name, like, writeBytes(contents[i]))
		}
	}
	return err
}

// copyBatches writes an output's batches to w and adds them to x. It checks each CRC again,
// and that the batches are the planned ones.
func (p *Plan) copyBatches(out *output, x *segment.Indexer, w io.Writer) error {
	if len(out.pieces) == 0 {
		return nil
	}
	file := content{in: out.from}
	if out.from.name != "" { // a segment of nothing but new markers has no input
		var err error
		if file, err = out.from.open(p.dir); err != nil {
			return err
		}
		defer file.Close()
	}
	for _, piece := range out.pieces {
		err := file.batches(piece, func(batch record.Batch, _ int64) error {
			if x.Add(batch) != nil {
				return file.errChanged()
			}
			_, err := w.Write(batch)
			return err
		})
		if err != nil {
			return err
		}
	}
	if x.Summary() != out.entry.Summary {
		return file.errChanged()
	}
	return nil
}

func (p *Plan) stageFile(name string, like model, fill func(io.Writer) error) error {
	return writeFile(p.dir.FS, p.dir.File(name+stagedExt), like, fill)
}

// A model is the file whose owner and mode a new file takes.
type model struct {
	path     string // empty for none
	keepTime bool   // the new file also takes the modification time
	optional bool   // failing to set them is no error, since a backup's file system may have no owners
}

// like returns the model for a new file: the old file of that name, or else any segment, or
// else the directory.
func (p *Plan) like(name string) model {
	if _, isLog := p.logs[name]; p.has(name) {
		// Kafka ages a segment without timestamps by its file's time.
		return model{path: p.dir.File(name), keepTime: isLog}
	}
	for _, name := range p.names {
		if _, isLog := p.logs[name]; isLog {
			return model{path: p.dir.File(name)}
		}
	}
	return model{path: p.dir.Path}
}

func writeBytes(data []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
}

// writeCopy writes size bytes of the file at path, from a position on.
func writeCopy(fsys vfs.FS, path string, position, size int64) func(io.Writer) error {
	return func(w io.Writer) error {
		file, err := fsys.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.CopyN(w, io.NewSectionReader(file, position, size), size)
		return err
	}
}

// writeFile makes a file and syncs it, but not its directory.
func writeFile(fsys vfs.FS, path string, like model, fill func(io.Writer) error) (err error) {
	file, err := createPrivate(fsys, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	native := file.OSFile()
	var old os.FileInfo
	if native != nil && like.path != "" {
		if old, err = os.Stat(like.path); err != nil {
			return err
		}
		// The mode is set before the contents that it may be there to hide.
		if err := resemble(native, like.path, old); err != nil && !like.optional {
			return fmt.Errorf("cannot keep the owner and mode of %s; run as its owner or as root: %w", like.path, err)
		}
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(file, 0), 64<<10)
	if err := fill(w); err != nil {
		return err
	}
	if err := w.Flush(); err != nil {
		return err
	}
	if old == nil {
		return file.Sync()
	}
	if like.keepTime {
		_ = os.Chtimes(path, old.ModTime(), old.ModTime()) // a later time only delays retention
	}
	return native.Sync() // File.Sync may leave out the owner and the mode
}
