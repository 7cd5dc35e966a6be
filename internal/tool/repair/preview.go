package repair

import (
	"bytes"

	"github.com/kauri/kauri/segment"
)

// Preview returns the batches that the repair would keep of a segment, and the offset at
// which the next segment starts or the log ends. It writes nothing, so it needs no disk space.
func (p *Plan) Preview(base int64) (batches []byte, until int64, err error) {
	until = p.End
	for name := range p.logs {
		if later, _, _ := segment.ParseName(name); later > base {
			until = min(until, later)
		}
	}
	var kept bytes.Buffer
	for _, out := range p.outputs {
		if out.from.base != base {
			continue
		}
		if err := p.copyBatches(out, segment.NewIndexer(out.entry.Base, out.open), &kept); err != nil {
			return nil, 0, err
		}
	}
	return kept.Bytes(), until, nil
}
