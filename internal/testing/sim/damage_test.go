package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func wipe(n *node, _ dice) (mend func()) {
	n.kill(func(*vfs.Memory) *vfs.Memory { return newDisk() })
	return n.release
}

// A flip is a stored batch, or a small file, in which a bit has been changed.
type flip struct {
	node     *node
	path     string
	position int64
	bytes    []byte // as they are now
}

// choosePartition returns the name of a partition's directory. It leaves out the topics whose log start
// offset moves, since nobody reads a batch below that, and so its damage is never noticed.
func choosePartition(d dice) string {
	if d.oneIn(3) {
		return oneOf(d, keyedTopic, records.OffsetsTopic, records.TransactionsTopic) + "-0"
	}
	return fmt.Sprintf("%s-%d", oneOf(d, history.PlainTopic, history.AtomicTopic), d.IntN(history.Partitions))
}

// flipInPartition damages a batch under the running broker.
func flipInPartition(n *node, d dice) (mend func()) {
	if flips := n.batchesIn(n.copyOfDisk(), choosePartition(d)); flips != nil {
		f := oneOf(d, flips...)
		n.mu.Lock()
		disk := n.disk
		n.mu.Unlock()
		n.unhealed = f.apply(disk, d.IntN(len(f.bytes)), d)
	}
	return func() {}
}

// flipInMetadata stops the node first, since only a start reads the metadata's log.
func flipInMetadata(n *node, d dice) (mend func()) {
	n.kill(func(disk *vfs.Memory) *vfs.Memory {
		disk = disk.Clone()
		if flips := n.batchesIn(disk, quorum.DirName); flips != nil {
			const checkedFrom = 17 // the CRC and what it covers; a leader epoch means nothing in this log
			f := oneOf(d, flips...)
			n.unhealed = f.apply(disk, checkedFrom+d.IntN(len(f.bytes)-checkedFrom), d)
		}
		return disk
	})
	return n.release
}

// flipBesideLog damages an index, a snapshot, the mark or another of the files beside a partition's
// segments, while the node is down. That may be harmless, so nothing waits for it to be noticed. It spares
// partition.metadata, since a directory with another topic's id is left to the operator.
func flipBesideLog(n *node, d dice) (mend func()) {
	if d.oneIn(2) { // some of these files are written only by a clean stop
		defer restart(n, d)()
		time.Sleep(time.Second)
	}
	n.kill(func(disk *vfs.Memory) *vfs.Memory {
		disk = disk.Clone()
		dir := path.Join(dataDir, choosePartition(d))
		names, _ := disk.List(dir) // the node need not have this replica
		byExtension := map[string][]string{}
		for _, name := range names {
			if info, _ := disk.Stat(path.Join(dir, name)); info.Size > 0 && path.Ext(name) != segment.LogExt && name != kafkadir.TopicIDName {
				byExtension[path.Ext(name)] = append(byExtension[path.Ext(name)], path.Join(dir, name))
			}
		}
		if len(byExtension) > 0 {
			file := oneOf(d, byExtension[oneOf(d, slices.Sorted(maps.Keys(byExtension))...)]...)
			data, err := readFile(disk, file)
			n.story.must(err)
			flip{n, file, 0, data}.apply(disk, d.IntN(len(data)), d)
		}
		return disk
	})
	return n.release
}

// batchesIn lists a log's batches, but for the last of each segment. After a power cut, rot in
// a log's last batch cannot be told from a torn write, as docs/durability.md says.
func (n *node) batchesIn(disk vfs.FS, dir string) (batches []flip) {
	dir = path.Join(dataDir, dir)
	names, _ := disk.List(dir) // the node need not have this replica
	for _, name := range names {
		if !strings.HasSuffix(name, segment.LogExt) {
			continue
		}
		file := path.Join(dir, name)
		data, err := readFile(disk, file)
		n.story.must(err)
		var found []flip
		for position := 0; ; {
			size, err := record.SizeOf(data[position:])
			if err != nil || position+size > len(data) {
				break
			}
			found = append(found, flip{n, file, int64(position), data[position : position+size]})
			position += size
		}
		batches = append(batches, found[:max(len(found)-1, 0)]...)
	}
	return batches
}

func readFile(disk vfs.FS, name string) ([]byte, error) {
	file, err := disk.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	data := make([]byte, size)
	if err == nil && size > 0 {
		_, err = file.ReadAt(data, 0)
	}
	return data, err
}

// apply changes one bit of the byte at, and returns the flip. It returns nil if compaction has just replaced the file.
func (f flip) apply(disk vfs.FS, at int, d dice) *flip {
	file, err := disk.Edit(f.path)
	if err != nil {
		return nil
	}
	defer file.Close()
	stored := make([]byte, len(f.bytes))
	if _, err := file.ReadAt(stored, f.position); err != nil || !bytes.Equal(stored, f.bytes) {
		return nil
	}
	n := f.node
	n.story.tell("flipping a bit in byte %d+%d of %s", f.position, at, f.path)
	f.bytes[at] ^= 1 << d.IntN(8)
	_, err = file.WriteAt(f.bytes[at:at+1], f.position+int64(at))
	n.story.must(errors.Join(err, file.Sync()))
	return &f
}

// awaitHealing waits until a flipped bit is gone from its disk, since until then the node only seems whole.
func (s *simulation) awaitHealing() {
	f := s.unhealed
	if f == nil {
		return
	}
	s.story.must(s.clients.Retry("the flipped bit to be noticed", func(context.Context) error {
		data, _ := readFile(f.node.copyOfDisk(), f.path) // a file that is gone has no damage
		if bytes.HasPrefix(data[min(f.position, int64(len(data))):], f.bytes) {
			return fmt.Errorf("node %d still has it in %s", f.node.id, f.path)
		}
		return nil
	}))
	s.unhealed = nil
}
