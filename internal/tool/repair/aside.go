package repair

import (
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

// stranded is the end of a segment from a bad batch above the mark, with a sound batch in it.
//
// Those batches may have been acknowledged, so they must not be destroyed. But they may
// as well be what a power cut left of writes that never were, and to keep them in the log
// would show later appends without an earlier one. So they get the file that Open gives them.
type stranded struct {
	from     *input
	position int64
}

func (s stranded) size() int64 { return s.from.size - s.position }

// cutTail plans for the bytes from position on to leave the log, which then ends at next.
func (p *planner) cutTail(file content, position, next int64) error {
	in, tail := file.in, stranded{file.in, position}
	bytes := io.NewSectionReader(file, position, tail.size())
	follows, err := segment.NewIndexer(next, nil).SoundBatchFollows(segment.Source{File: bytes, Path: in.name, Base: next, Size: tail.size()})
	if err != nil {
		return err
	}
	if !follows {
		p.Notes = append(p.Notes, fmt.Sprintf("%s ends in %d bytes that a crash tore before the mark covered them. They are cut when the log is opened or repaired.",
			in.name, tail.size()))
		return nil
	}
	if p.SetAside, err = manifest.AsideName(next, bytes); err != nil {
		return err
	}
	p.stranded = tail
	p.find(in.name, position, fmt.Sprintf("after a crash the log ends at a bad batch, at offset %d, and sound batches that may have been acknowledged follow it; "+
		"%d bytes will be set aside", next, tail.size()))
	return nil
}

// createsAside is false also if an interrupted Open has made the file already.
func (p *Plan) createsAside() bool { return p.SetAside != "" && !p.has(p.SetAside) }

func (p *Plan) stageAside() error {
	if !p.createsAside() {
		return nil
	}
	s := p.stranded
	file, err := s.from.open(p.dir)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file's own time starts its retention, so it does not take the segment's.
	return p.stageFile(p.SetAside, model{path: p.dir.File(s.from.name)}, func(w io.Writer) error {
		_, err := io.CopyN(w, io.NewSectionReader(file, s.position, s.size()), s.size())
		return err
	})
}
