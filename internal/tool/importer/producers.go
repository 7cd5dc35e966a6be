package importer

import (
	"context"
	"errors"
	"io"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/segment"
)

// maxProducerID leaves the new cluster half of all producer ids. Kafka accepts any id that a
// client makes up, and an id above this was never given out by a controller.
const maxProducerID = 1 << 62

// findProducers notes the highest producer id in a finished copy. Kafka's metadata does not
// bound it, since a log may have come from another cluster.
func (r *kafkaReplica) findProducers(ctx context.Context, dir manifest.Dir) error {
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	for _, name := range names {
		switch base, ext, _ := segment.ParseName(name); ext {
		case segment.LogExt:
			err = r.findProducersInLog(dir, base)
		case kafkadir.SnapshotExt:
			err = r.findProducersInSnapshot(dir, base)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

func (r *kafkaReplica) noteProducer(id int64) {
	if id <= maxProducerID {
		r.nextProducerID = max(r.nextProducerID, id+1)
	}
}

func (r *kafkaReplica) findProducersInSnapshot(dir manifest.Dir, end int64) error {
	entries, err := kafkadir.ReadSnapshot(dir, end)
	if errors.Is(err, kafkadir.ErrBadSnapshot) { // a broker would ignore it too
		return nil
	}
	for _, entry := range entries {
		r.noteProducer(entry.ID)
	}
	return err
}

// findProducersInLog reads only batch headers, since verify has checked the checksums.
func (r *kafkaReplica) findProducersInLog(dir manifest.Dir, base int64) error {
	return kraft.ReadBatches(dir, manifest.LogName(base), base, func(batches *segment.Reader) error {
		for {
			header, err := batches.Skip()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			r.noteProducer(header.Producer().ID)
		}
	})
}
