package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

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
	// files are the segments, producer snapshots and leader epochs. Indexes are not copied but
	// rebuilt.
	files    []sourceFile
	bytes    int64
	lastBase int64 // the base offset of its last segment, or -1 if it has none
	epochs   []kafkadir.Epoch
	// end is the log end offset, and lastEpoch the leader epoch of the last record. They are read
	// only if there are several replicas to choose from.
	end       int64
	lastEpoch int32
	// refused says that the copy was found damaged or short.
	refused bool
	// nextProducerID is above every producer id in the finished copy.
	nextProducerID int64
}

type sourceFile struct {
	name           string
	size, modified int64
}

func (r *kafkaReplica) dir() manifest.Dir { return subdir(r.from.Dir, r.name) }

// latestEpoch is the highest leader epoch that the replica knows of, even one without records.
func (r *kafkaReplica) latestEpoch() int32 {
	if len(r.epochs) == 0 {
		return r.lastEpoch
	}
	return max(r.lastEpoch, r.epochs[len(r.epochs)-1].Number)
}

// fingerprint changes if the replica does, and is never zero.
func (r *kafkaReplica) fingerprint() uint64 {
	return xxhash.Sum64(fmt.Appendln(nil, r.topic, r.from.node, r.from.starts[r.name], r.files)) | 1
}

// chooseReplica considers the replicas that have every committed record, and takes the one with
// the highest last leader epoch, and then the highest log end offset.
func (p *Plan) chooseReplica(name string, topic metadata.ID, state *kraft.Partition) (*kafkaReplica, error) {
	var candidates []*kafkaReplica
	complete := state.Complete()
	for _, d := range p.dirs {
		if !d.has(name) {
			continue
		}
		id, err := kafkadir.ReadTopicID(subdir(d.Dir, name))
		if err != nil {
			return nil, err
		}
		if id != "" && id != topic.String() {
			continue
		}
		p.accounted[d.File(name)] = true
		if slices.Contains(complete, d.node) {
			r := &kafkaReplica{name: name, topic: topic, from: d}
			if err := r.listFiles(); err != nil {
				return nil, err
			}
			// Kafka writes the topic id before the first record. It would not serve a directory
			// that has records and no id.
			if r.lastBase >= 0 && (id != "" || !slices.ContainsFunc(r.files, holdsRecords)) {
				candidates = append(candidates, r)
			}
		}
	}
	if len(candidates) == 0 {
		return nil, fmt.Errorf("no directory has an in-sync copy of %s. Add every log directory of the broker(s) %v, or delete the topic in Kafka", name, complete)
	}
	if len(candidates) > 1 {
		for _, r := range candidates {
			if err := kraft.ReadBatches(r.dir(), manifest.LogName(r.lastBase), r.lastBase, r.findEnd); err != nil {
				return nil, err
			}
		}
	}
	return slices.MaxFunc(candidates, func(a, b *kafkaReplica) int {
		return cmp.Or(cmp.Compare(a.lastEpoch, b.lastEpoch), cmp.Compare(a.end, b.end))
	}), nil
}

func holdsRecords(f sourceFile) bool {
	_, ext, _ := segment.ParseName(f.name)
	return ext == segment.LogExt && f.size > 0
}

func (r *kafkaReplica) listFiles() error {
	dir := r.dir()
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	if slices.Contains(names, manifest.MarkName) {
		if err := checkWhole(dir); err != nil {
			return err
		}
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
		r.files = append(r.files, sourceFile{name, info.Size, info.ModTime.UnixNano()})
		r.bytes += info.Size
	}
	r.epochs, _, err = kafkadir.ReadEpochs(dir)
	return err
}

// checkWhole refuses a directory that was copied to Kafka while it depended on a journal of kauri's.
func checkWhole(dir manifest.Dir) error {
	slots, err := dir.ReadMark()
	switch {
	case errors.Is(err, record.ErrCorrupt): // the mark is not imported, and Kafka has done without it
		return nil
	case err == nil && slots.Mark.DependsOnJournal():
		return fmt.Errorf("%s was copied from kauri while its newest records may have been only in the journal beside it. "+
			"Copy it again after a clean stop of that kauri, or remove %s to import what is there", dir.Path, dir.File(manifest.MarkName))
	}
	return err
}

// findEnd finds the last sound batch of the last segment, stepping over damage. If damage counted
// against a replica, a shorter one might be chosen and lose records silently, whereas the damaged
// one is refused when its copy is verified.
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
	// If the last segment is empty, only the epoch checkpoint tells the last record's epoch. An
	// epoch without records says nothing about how much a replica has.
	for _, epoch := range r.epochs {
		if epoch.Start < r.end {
			r.lastEpoch = max(r.lastEpoch, epoch.Number)
		}
	}
	return nil
}

// expiryLeeway is far more than a running Kafka takes to notice that a segment has expired.
const expiryLeeway = 24 * time.Hour

// checkRetention refuses a retention that Kafka cannot have run with, because under it Kafka would
// have deleted a segment that is still there. The --config files are then incomplete, and kauri's
// first start would delete that segment.
func (r *kafkaReplica) checkRetention(retention time.Duration) error {
	oldest := slices.IndexFunc(r.files, holdsRecords)
	// Kafka writes this file every minute, so its time says until when Kafka ran.
	checkpoint, err := r.from.FS.Stat(r.from.File(kafkadir.RecoveryPointName))
	if retention == 0 || oldest < 0 || err != nil {
		return nil
	}
	base, _, _ := segment.ParseName(r.files[oldest].name)
	return kraft.ReadBatches(r.dir(), manifest.LogName(base), base, func(batches *segment.Reader) error {
		if !allOlderThan(batches, checkpoint.ModTime.Add(-retention).Add(-expiryLeeway)) {
			return nil
		}
		return fmt.Errorf("%s has records that Kafka kept, and that the retention of these --config files, %d ms, would delete at once. %s; "+
			"or choose with --set log.retention.ms=VALUE, where -1 keeps all", r.dir().Path, retention.Milliseconds(), overrideAdvice)
	})
}

// allOlderThan is false for a damaged segment, which is reported when it is copied.
func allOlderThan(batches *segment.Reader, limit time.Time) bool {
	for {
		header, err := batches.Skip()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if newest := header.MaxTimestamp(); newest == record.NoTimestamp || newest >= limit.UnixMilli() {
			return false
		}
	}
}
