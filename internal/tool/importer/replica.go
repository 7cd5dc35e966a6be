package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A kafkaReplica is one broker's copy of a partition.
type kafkaReplica struct {
	name     string
	topic    metadata.ID
	internal bool
	from     *logDir
	// files are what is copied. Indexes are made anew, which also checks every batch.
	files    []file
	lastBase int64 // of its segments
	epochs   []kafkadir.Epoch
	// end, and the epoch of the record before it, are known only if it has rivals.
	end       int64
	lastEpoch int32
	// refused says that the copy was found damaged or short.
	refused bool
	// nextProducerID is above every producer id in the finished copy.
	nextProducerID int64
}

type file struct {
	name           string
	size, modified int64
}

func (r *kafkaReplica) path() string { return r.from.File(r.name) }

// latestEpoch is the highest that the replica knows of, with or without records.
func (r *kafkaReplica) latestEpoch() int32 {
	if len(r.epochs) == 0 {
		return r.lastEpoch
	}
	return max(r.lastEpoch, r.epochs[len(r.epochs)-1].Number)
}

func (r *kafkaReplica) bytes() (total int64) {
	for _, f := range r.files {
		total += f.size
	}
	return total
}

// fingerprint changes if the replica does, and is never zero.
func (r *kafkaReplica) fingerprint() uint64 {
	return xxhash.Sum64(fmt.Appendln(nil, r.topic, r.from.node, r.from.starts[r.name], r.files)) | 1
}

// chooseReplica takes, of the copies that have every committed record, the one that goes furthest.
func (p *Plan) chooseReplica(name string, topic metadata.ID, role *kraft.Partition) (*kafkaReplica, error) {
	var rivals []*kafkaReplica
	complete := role.Complete()
	for _, d := range p.dirs {
		if !d.has(name) {
			continue
		}
		id, err := kafkadir.ReadTopicID(sub(d.Dir, name))
		if err != nil {
			return nil, err
		}
		if id != "" && id != topic.String() {
			continue
		}
		if p.accounted[d.File(name)] = true; slices.Contains(complete, d.node) {
			r := &kafkaReplica{name: name, topic: topic, from: d}
			if err := r.survey(); err != nil {
				return nil, err
			}
			// Kafka names the topic before the first record, and would set any other directory aside.
			if r.lastBase >= 0 && (id != "" || !slices.ContainsFunc(r.files, holdsRecords)) {
				rivals = append(rivals, r)
			}
		}
	}
	if len(rivals) == 0 {
		return nil, fmt.Errorf("no directory has an in-sync copy of %s. Add every log directory of the broker(s) %v, or delete the topic in Kafka", name, complete)
	}
	if len(rivals) > 1 {
		for _, r := range rivals {
			if err := withBatches(sub(r.from.Dir, r.name), r.lastBase, r.findEnd); err != nil {
				return nil, err
			}
		}
	}
	return slices.MaxFunc(rivals, func(a, b *kafkaReplica) int {
		return cmp.Or(cmp.Compare(a.lastEpoch, b.lastEpoch), cmp.Compare(a.end, b.end))
	}), nil
}

func holdsRecords(f file) bool {
	_, ext, _ := segment.ParseName(f.name)
	return ext == segment.LogExt && f.size > 0
}

func (r *kafkaReplica) survey() error {
	dir := sub(r.from.Dir, r.name)
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	r.lastBase = -1
	for _, name := range names {
		switch base, ext, _ := segment.ParseName(name); {
		case ext == segment.LogExt+".swap":
			return fmt.Errorf("%s: Kafka stopped in the middle of a compaction. %s", dir.File(name), restartAdvice)
		case ext == segment.LogExt:
			r.lastBase = base
		case ext != kafkadir.SnapshotExt && name != kafkadir.EpochsName:
			continue
		}
		info, err := dir.FS.Stat(dir.File(name))
		if err != nil {
			return err
		}
		r.files = append(r.files, file{name, info.Size, info.ModTime.UnixNano()})
	}
	r.epochs, _, err = kafkadir.ReadEpochs(dir)
	return err
}

// withBatches lends a reader of one segment to read.
func withBatches(dir manifest.Dir, base int64, read func(*segment.Reader) error) error {
	path := dir.Segment(base, segment.LogExt)
	log, err := dir.FS.Open(path)
	if err != nil {
		return err
	}
	defer log.Close()
	size, err := log.Size()
	if err != nil {
		return err
	}
	batches := segment.NewReader(segment.Source{File: log, Path: path, Base: base, Size: size})
	defer batches.Release()
	return read(batches)
}

// findEnd looks for the last sound batch of the last segment. Damage before that does not count
// against a copy: a shorter one would lose records silently, and this one is refused when it is checked.
func (r *kafkaReplica) findEnd(batches *segment.Reader) error {
	next := batches.Next // a power cut can leave a header without its records
	if r.from.cleanStop {
		next = batches.Skip
	}
	r.end = r.lastBase
	for more := true; more; {
		switch header, err := next(); {
		case err == nil:
			r.end, r.lastEpoch = batches.NextOffset(), max(r.lastEpoch, header.LeaderEpoch())
		case errors.Is(err, io.EOF):
			more = false
		case errors.Is(err, record.ErrCorrupt):
			if more, err = batches.Resync(); err != nil {
				return err
			}
		default:
			return err
		}
	}
	// The last segment may be empty. An epoch without records says nothing of how much a copy has.
	for _, epoch := range r.epochs {
		if epoch.Start < r.end {
			r.lastEpoch = max(r.lastEpoch, epoch.Number)
		}
	}
	return nil
}
