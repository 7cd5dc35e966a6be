package replica

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
)

// damagedExt marks the segments of a damaged replica. They stay until it is in
// sync again, in case the leader's copy proves damaged somewhere else.
const damagedExt = ".damaged"

// healIfSafe starts a damaged replica afresh, once the controller knows that it
// has nothing and another leads.
func (r *Replica) healIfSafe() {
	r.resumeIfNoneTookOver()
	r.keepOldIfNoCopyIsSound()
	look := func() (safe, healed bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		self, role := r.manager.config.Self.ID, &r.role
		return r.lost && role.Leader != metadata.NoLeader && !role.Trusts(self) && slices.Contains(role.Offline, self),
			r.setAside && r.fault == nil && slices.Contains(role.ISR, self)
	}
	if safe, healed := look(); !safe && !healed {
		return
	}
	r.gate.Lock()
	defer r.gate.Unlock()
	if safe, healed := look(); healed {
		r.dropSetAside()
	} else if !safe {
		return
	} else if err := r.emptyDirectory(); err != nil {
		r.logger.Error("could not set a damaged replica aside", "error", err)
	} else {
		r.logger.Warn("copying a damaged replica anew")
		r.mu.Lock()
		r.highWatermark = 0
		r.mu.Unlock()
		r.open()
	}
}

// emptyDirectory removes the mark and the topic id last. Until then the log is
// still plainly damaged, and cannot pass for a sound one with gaps.
func (r *Replica) emptyDirectory() error {
	if err := r.dir.Make(); err != nil {
		return err
	}
	names, err := r.dir.FS.List(r.dir.Path)
	if err != nil {
		return err
	}
	last := []string{manifest.MarkName, kafkadir.TopicIDName}
	for _, name := range names {
		info, statErr := r.dir.FS.Stat(r.dir.File(name))
		switch {
		case statErr == nil && info.IsDir: // somebody else put it there, and the log ignores it
		case strings.HasSuffix(name, segment.LogExt):
			err = errors.Join(err, r.dir.FS.Rename(r.dir.File(name), r.dir.File("kauri."+name+damagedExt)))
		case !isSetAside(name) && !manifest.IsAside(name) && !slices.Contains(last, name):
			err = errors.Join(err, r.dir.Remove(name))
		}
	}
	for _, name := range last {
		if err = errors.Join(err, r.dir.Sync()); err == nil {
			err = r.dir.Remove(name)
		}
	}
	return err
}

func isSetAside(name string) bool { return strings.HasSuffix(name, damagedExt) }

func (r *Replica) dropSetAside() {
	names, err := r.dir.FS.List(r.dir.Path)
	if err == nil {
		err = r.dir.RemoveAll(slices.DeleteFunc(names, func(name string) bool { return !isSetAside(name) }))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.logger.Warn("could not remove the damaged copy of a replica", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.setAside = false
}

// scrubStep is read at once, between two pauses.
const scrubStep = 1 << 20

// Scrub checks every batch of every replica, at a pace. One that is damaged goes offline.
func (m *Manager) Scrub(ctx context.Context) {
	for r := range m.replicas() {
		if ctx.Err() != nil {
			return
		}
		r.openIfPutOff()
		r.mu.Lock()
		from, end := r.start, r.stored
		r.mu.Unlock()
		for from < end && ctx.Err() == nil {
			var read int64
			from, read = r.scrubFrom(from, scrubStep)
			sleep(ctx, time.Duration(read)*time.Second/time.Duration(m.config.Broker.Cluster.ScrubBytesPerSecond))
		}
	}
	if ctx.Err() == nil {
		m.Scrubbing.EndedAt.Store(time.Now().Unix())
	}
}

// scrubFrom checks about maxBytes, and returns where to go on.
func (r *Replica) scrubFrom(from, maxBytes int64) (next, read int64) {
	next = math.MaxInt64
	_ = r.use(func(log *partition.Log) (err error) { // damage takes the replica offline
		verify := func() (next, read int64, err error) {
			return log.Verify(max(from, log.StartOffset()), maxBytes, r.epochCheck(log))
		}
		if next, read, err = verify(); err != nil {
			next = math.MaxInt64
		}
		r.rereadIfFailed(log, err, func() error {
			_, _, err := verify()
			return err
		})
		return err
	})
	r.manager.Scrubbing.Bytes.Add(read)
	return next, read
}
