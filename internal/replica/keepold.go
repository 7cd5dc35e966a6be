package replica

import (
	"errors"
	"slices"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
)

// A damaged replica removes its old segments once it has copied the leader's. But if that
// copy was damaged too, its repair may drop batches that are sound in ours. At either sign
// of that, the old segments become set-aside files, which stay until they expire or are removed.

// keepOldIfNoCopyIsSound looks for the first sign: the last trusted replica has gone offline.
func (r *Replica) keepOldIfNoCopyIsSound() {
	r.mu.Lock()
	role, hasOld := r.role, r.setAside
	r.mu.Unlock()
	if hasOld && role.Leader == metadata.NoLeader && slices.ContainsFunc(role.Offline, role.Trusts) {
		r.keepOld(role.LeaderEpoch)
	}
}

// keepOldIfCopyHasGaps looks for the second, in batches that are to follow at: the leader
// lacks offsets, though its topic is not compacted.
func (r *Replica) keepOldIfCopyHasGaps(at position, batches []record.Batch) {
	r.mu.Lock()
	looks := r.setAside && !r.settings.Compact
	r.mu.Unlock()
	if !looks {
		return
	}
	next := at.end
	for _, batch := range batches {
		if batch.BaseOffset() > next {
			r.keepOld(at.leaderEpoch)
			return
		}
		next = batch.LastOffset() + 1
	}
}

func (r *Replica) keepOld(leaderEpoch int32) {
	r.gate.Lock()
	defer r.gate.Unlock()
	names, err := r.dir.FS.List(r.dir.Path)
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return !isSetAside(name) }) {
		kept := r.dir.File(manifest.KeptAsideName(name, leaderEpoch))
		err = errors.Join(err, r.dir.FS.Rename(r.dir.File(name), kept))
		r.logger.Error("the other replicas are damaged too, so this one keeps an old segment, which may hold records that a repair drops", "file", kept)
	}
	if err = errors.Join(err, r.dir.Sync()); err != nil {
		r.logger.Error("could not rename the old segments of a damaged replica", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setAside = false // also after an error, so that healing removes none of them
}
