package replica

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A damaged replica heals in these steps:
//
//  1. It goes offline, and tells the controller. The controller takes it out of the ISR, and
//     keeps it as an eligible leader replica only if there is no other.
//  2. Once it cannot be elected and another replica leads, it renames its segments to
//     kauri.*.damaged, opens an empty log, and copies the leader like any follower.
//  3. When it is back in the ISR, it removes the old segments.
//
// So the last copy is never set aside. But the copy that a replica heals from may be damaged
// too, and its repair may drop batches that are sound in the old segments. There are two signs
// of that: the last electable replica goes offline, or the leader's log lacks offsets although
// the topic is not compacted. At either sign the old segments become set-aside files, which
// stay until they expire or the operator removes them.

const damagedExt = ".damaged"

// A healer takes a replica through those steps. The replica's mu guards its fields.
type healer struct {
	r *Replica

	damaged        bool // the replica is offline because its files are corrupt, gone or unreadable
	unreadable     bool // it is the last of those three
	hasOldSegments bool // the directory may hold kauri.*.damaged files

	// Recovery may end a log at a bad batch that sound batches follow, and set those aside. They
	// may have been acknowledged, so if this replica were elected, the others would truncate the
	// only copies that can be served. It therefore reports itself offline, as in step 1, and then
	// online. mayLackRecords is set from the recovery until the controller has heard the first report.
	mayLackRecords bool
}

// couldDisplaceAnother reports whether the controller might elect this replica in place of another. It needs mu.
func (h *healer) couldDisplaceAnother() bool {
	state := &h.r.isr
	return state.Replicated() && state.Electable() && !state.ReportedOffline()
}

// nextStep returns the file work that is due, or nil. It needs mu, and the work needs the files' lock.
func (h *healer) nextStep() func() {
	state, role := &h.r.isr, &h.r.isr.Role
	switch {
	case h.unreadable && len(role.ISR) == 0:
		return h.resume
	case h.hasOldSegments && role.Leader == metadata.NoLeader && slices.ContainsFunc(role.Offline, role.Trusts):
		epoch := role.LeaderEpoch
		return func() { h.keepOldSegments(epoch) }
	case h.damaged && role.Leader != metadata.NoLeader && !state.Electable() && state.ReportedOffline():
		return h.startAfresh
	case h.hasOldSegments && h.r.fault == nil && state.InSync():
		return h.removeOldSegments
	}
	return nil
}

// resume opens an unreadable replica again, since the replicas that it counted on
// have failed too. What it can still read is then better than nothing.
func (h *healer) resume() {
	h.r.logger().Warn("no other replica is in sync, so the unreadable one is opened again")
	h.r.files.open()
}

func (h *healer) startAfresh() {
	r := h.r
	if err := setSegmentsAside(r.dir); err != nil {
		r.logger().Error("could not set a damaged replica aside", "error", err)
		return
	}
	r.logger().Warn("copying a damaged replica anew")
	r.mu.Lock()
	r.isr.HighWatermark = 0
	r.mu.Unlock()
	r.files.open()
}

// setSegmentsAside empties the directory but for the renamed segments. It removes the log's mark and the topic id last.
// Until then the log is still plainly damaged, and cannot pass for a sound one with gaps.
func setSegmentsAside(dir manifest.Dir) error {
	if err := dir.Make(); err != nil {
		return err
	}
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	last := []string{manifest.MarkName, kafkadir.TopicIDName}
	for _, name := range names {
		info, statErr := dir.FS.Stat(dir.File(name))
		switch {
		case statErr == nil && info.IsDir: // somebody else put it there, and the log ignores it
		case strings.HasSuffix(name, segment.LogExt):
			err = errors.Join(err, dir.FS.Rename(dir.File(name), dir.File("kauri."+name+damagedExt)))
		case !isSetAside(name) && !manifest.IsAside(name) && !slices.Contains(last, name):
			err = errors.Join(err, dir.Remove(name))
		}
	}
	for _, name := range last {
		if err = errors.Join(err, dir.Sync()); err == nil {
			err = dir.Remove(name)
		}
	}
	return err
}

func isSetAside(name string) bool { return strings.HasSuffix(name, damagedExt) }

// takeOldSegments lists the kauri.*.damaged files. Healing does not come back to
// them, even after an error, so that it never removes a file that was to be kept.
func (h *healer) takeOldSegments() ([]string, error) {
	r := h.r
	r.mu.Lock()
	h.hasOldSegments = false
	r.mu.Unlock()
	names, err := r.dir.FS.List(r.dir.Path)
	return slices.DeleteFunc(names, func(name string) bool { return !isSetAside(name) }), err
}

func (h *healer) removeOldSegments() {
	names, err := h.takeOldSegments()
	if err == nil {
		err = h.r.dir.RemoveAll(names)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		h.r.logger().Warn("could not remove the damaged copy of a replica", "error", err)
	}
}

func (h *healer) keepOldSegments(leaderEpoch int32) {
	r := h.r
	names, err := h.takeOldSegments()
	for _, name := range names {
		kept := r.dir.File(manifest.KeptAsideName(name, leaderEpoch))
		err = errors.Join(err, r.dir.FS.Rename(r.dir.File(name), kept))
		r.logger().Error("the other replicas are damaged too, so this one keeps an old segment, which may hold records that a repair drops", "file", kept)
	}
	if err = errors.Join(err, r.dir.Sync()); err != nil {
		r.logger().Error("could not rename the old segments of a damaged replica", "error", err)
	}
}

// watchForGaps looks for the second sign, in batches that the leader has sent to follow a position.
func (h *healer) watchForGaps(at position, batches []record.Batch) {
	r := h.r
	watching := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return h.hasOldSegments && !r.settings.Compact && !r.retired
	}
	next := at.end
	skips := func(batch record.Batch) bool {
		skipped := batch.BaseOffset() > next
		next = batch.LastOffset() + 1
		return skipped
	}
	if !watching() || !slices.ContainsFunc(batches, skips) {
		return
	}
	r.files.lock.Lock()
	defer r.files.lock.Unlock()
	if watching() {
		h.keepOldSegments(at.leaderEpoch)
	}
}
