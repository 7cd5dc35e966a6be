package repair

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// markerSize is the size of every transaction marker that Kafka or kauri writes.
var markerSize = int64(len(record.EncodeMarker(0, record.Producer{}, record.Marker{}, time.UnixMilli(0))))

func kindOf(marker record.Marker) string {
	if marker.Commit {
		return "commit"
	}
	return "abort"
}

// correctMarker returns a stretch that holds the marker as it was written, if the bytes
// at a position are a marker with one damaged byte. Otherwise the stretch is empty.
//
// A marker is so short that its CRC can correct a byte as well as detect it: among the
// 15,555 candidates, the chance that a wrong one matches is below 1 in 250,000, and it
// would still have to decode as a marker.
func (w *walker) correctMarker(position int64) (stretch, error) {
	data, err := w.file.read(position, markerSize)
	if err != nil {
		return stretch{}, err
	}
	batch := record.Batch(data)
	if int64(len(batch)) < markerSize || int64(batch.Size()) != markerSize || batch.Magic() != magicV2 || !correctOneByte(batch) {
		return stretch{}, nil
	}
	marker, ok := batch.Marker()
	if !ok || batch.BaseOffset() < 0 || batch.BaseOffset() == math.MaxInt64 {
		return stretch{}, nil
	}
	s := w.describe(position, batch)
	s.corrected = batch
	s.mended = fmt.Sprintf("the %s marker of producer %d, at offset %d, has a damaged byte; its CRC shows the right one",
		kindOf(marker), batch.Producer().ID, batch.BaseOffset())
	return s, nil
}

// correctOneByte changes one byte of a v2 batch, in its CRC or under it, so that the CRC
// holds. It reports false if there is no such byte.
func correctOneByte(batch record.Batch) bool {
	for i := record.PrefixSize; i < len(batch); i++ {
		found := batch[i]
		for change := 1; change <= math.MaxUint8; change++ {
			batch[i] = found ^ byte(change)
			if crc32.Checksum(batch[posAttributes:], castagnoli) == binary.BigEndian.Uint32(batch[record.PrefixSize:]) {
				return true
			}
		}
		batch[i] = found
	}
	return false
}

// A newMarker is one that the repair writes.
type newMarker struct {
	batch record.Batch
	// after is the offset that follows the last kept batch before the marker. The marker is
	// due once the pass has kept that batch.
	after int64
	// replaces is set if the marker takes the place of the kept batch that ends at its offset.
	replaces bool
}

// addMarkers adds the new markers below an offset to the segment being built, as far as its
// 32-bit indexes reach.
func (p *planner) addMarkers(below int64) error {
	for p.markerDue(below) && p.building.spans(p.newMarkers[0].batch) {
		if err := p.addMarker(); err != nil {
			return err
		}
	}
	return nil
}

// addMarkersApart gives segments of their own to the new markers below an offset. They
// belong between two segments, as when the one that held them is gone.
func (p *planner) addMarkersApart(below int64) error {
	for p.markerDue(below) {
		p.beginOutput(&input{}, p.newMarkers[0].batch.BaseOffset(), segment.Files{})
		if err := p.addMarkers(below); err != nil {
			return err
		}
		p.finishOutput(true)
	}
	return nil
}

func (p *planner) markerDue(below int64) bool {
	if len(p.newMarkers) == 0 {
		return false
	}
	m := p.newMarkers[0]
	return !m.replaces && m.after <= p.keptUntil && m.batch.BaseOffset() < below
}

// replacedByMarker reports whether the next new marker takes a kept batch's place.
func (p *planner) replacedByMarker(batch record.Batch) bool {
	return len(p.newMarkers) > 0 && p.newMarkers[0].replaces && p.newMarkers[0].batch.BaseOffset() == batch.LastOffset()
}

func (p *planner) addMarker() error {
	batch := p.newMarkers[0].batch
	p.newMarkers = p.newMarkers[1:]
	p.open.Add(batch)
	return p.building.add(batch, piece{position: wholeFile, size: int64(len(batch)), made: batch, base: batch.BaseOffset()})
}
