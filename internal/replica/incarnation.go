package replica

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

// A partition that leaves a node and is assigned to it again is a new incarnation of the
// replica. The old one's files may still be there, if the node was down meanwhile. They
// must not be continued: compaction keeps a tombstone only until every replica has it, so
// the old files may hold keys whose deletion no longer shows in the leader's log.
//
// An incarnation is known by the metadata index at which it was assigned. Only a replica
// that a reassignment adds can have had an older one, so only that stores its index. A
// directory without one is that of the partition's first replicas, or is from a release
// that stored none.
const (
	incarnationName  = "kauri.replica"
	incarnationMagic = "kaurirep"
)

func (r *Replica) assignedAt() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.role.AssignedAt(r.manager.config.Self.ID)
}

// standing reports whether a reassignment is adding the replica, and whether it could be elected.
func (r *Replica) standing() (adding, trusted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	self := r.manager.config.Self.ID
	return slices.Contains(r.role.Adding, self), r.role.Trusts(self)
}

// writeIncarnation is durable after the directory's next sync.
func (r *Replica) writeIncarnation() error {
	if adding, _ := r.standing(); !adding {
		return nil
	}
	return r.dir.Replace(incarnationName, manifest.Seal(incarnationMagic, binary.BigEndian.AppendUint64(nil, r.assignedAt())))
}

// readIncarnation returns 0 if the directory has none that can be believed.
func readIncarnation(dir manifest.Dir) (assignedAt uint64, _ error) {
	const maxBytes, indexBytes = 1 << 10, 8
	block, err := dir.Read(incarnationName, maxBytes)
	if err == nil {
		block, err = dir.Unseal(incarnationName, incarnationMagic, block)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt):
		return 0, nil
	case err != nil || len(block) != indexBytes:
		return 0, err
	}
	return binary.BigEndian.Uint64(block), nil
}

// dropOlderIncarnation empties the directory if it is an older incarnation's. It acts only
// before the replica's first fetch, so no leader can be counting on what it removes.
// It needs the gate.
func (r *Replica) dropOlderIncarnation() error {
	if r.claimed {
		return nil
	}
	older, err := r.findsOlderIncarnation()
	if older {
		r.logger.Warn("copying a replica anew, since its files may be from before it was assigned here")
		err = r.manager.config.Data.EmptyPartition(r.name(), r.topicID)
	}
	r.claimed = err == nil
	return err
}

func (r *Replica) findsOlderIncarnation() (bool, error) {
	adding, trusted := r.standing()
	if trusted {
		return false, nil
	}
	if id, err := kafkadir.ReadTopicID(r.dir); err != nil || id != r.topicID.String() {
		return false, err
	}
	stored, err := readIncarnation(r.dir)
	if err != nil {
		return false, err
	}
	return stored != r.assignedAt() && (stored != 0 || adding), nil
}
