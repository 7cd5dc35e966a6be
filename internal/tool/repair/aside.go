package repair

import (
	"fmt"
	"io"

	"github.com/kauri/kauri/internal/store/manifest"
)

// stranded is the [manifest.Stranded] end of a segment. A repair treats it as Open does,
// and does not keep its sound batches in the log: if they were never acknowledged, that
// would show later appends without an earlier one.
type stranded struct {
	from     *input
	position int64
}

func (s stranded) size() int64 { return s.from.size - s.position }

// cutTail plans for the bytes from position on to leave the log, which then ends at next.
func (p *planner) cutTail(file content, position, next int64) error {
	in, tail := file.in, stranded{file.in, position}
	verdict, err := manifest.Unsynced.Judge(file.source(0), position, next)
	if err != nil {
		return err
	}
	if verdict != manifest.Stranded {
		p.Notes = append(p.Notes, fmt.Sprintf("%s ends in %d bytes that a crash tore before the mark covered them. They are cut when the log is opened or repaired.",
			in.name, tail.size()))
		return nil
	}
	if p.SetAside, err = manifest.AsideName(next, io.NewSectionReader(file, position, tail.size())); err != nil {
		return err
	}
	p.stranded = tail
	p.find(in.name, position, fmt.Sprintf("after a crash the log ends at a bad batch, at offset %d, and sound batches that may have been acknowledged follow it; "+
		"%d bytes will be set aside", next, tail.size()))
	return nil
}

// createsAside reports whether the repair writes a set-aside file. An interrupted Open may
// have written it already.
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
	// A set-aside file expires by its own modification time, so it must not take the segment's.
	return p.stageFile(p.SetAside, model{path: p.dir.File(s.from.name)}, func(w io.Writer) error {
		_, err := io.CopyN(w, io.NewSectionReader(file, s.position, s.size()), s.size())
		return err
	})
}
