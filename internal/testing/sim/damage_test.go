package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/testing/history"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func wipe(n *node, _ dice) (mend func()) {
	n.kill(func(*vfs.Memory) *vfs.Memory { return newDisk() })
	return n.release
}

// A flip is a stored batch in which a bit has been changed.
type flip struct {
	node     *node
	path     string
	position int64
	batch    []byte // as it is now
}

// flipInPartition damages a batch under the running broker.
func flipInPartition(n *node, d dice) (mend func()) {
	files := n.copyOfDisk()
	var flips []flip
	for _, topic := range []string{history.PlainTopic, history.AtomicTopic, keyedTopic} {
		for i := range history.Partitions {
			flips = append(flips, n.batchesIn(files, fmt.Sprintf("%s-%d", topic, i))...)
		}
	}
	if flips != nil { // the node may have been drained
		f := oneOf(d, flips...)
		n.mu.Lock()
		disk := n.disk
		n.mu.Unlock()
		f.apply(disk, d.IntN(len(f.batch)), d)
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
			f.apply(disk, checkedFrom+d.IntN(len(f.batch)-checkedFrom), d)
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

// apply changes one bit of the batch's byte at, unless compaction has just replaced the file.
func (f flip) apply(disk vfs.FS, at int, d dice) {
	file, err := disk.Edit(f.path)
	if err != nil {
		return
	}
	defer file.Close()
	stored := make([]byte, len(f.batch))
	if _, err := file.ReadAt(stored, f.position); err != nil || !bytes.Equal(stored, f.batch) {
		return
	}
	n := f.node
	n.story.tell("flipping a bit in byte %d of the batch at byte %d of %s", at, f.position, f.path)
	f.batch[at] ^= 1 << d.IntN(8)
	_, err = file.WriteAt(f.batch[at:at+1], f.position+int64(at))
	n.story.must(errors.Join(err, file.Sync()))
	n.unhealed = &f
}

// awaitHealing waits until a flipped bit is gone from its disk, since until then the node only seems whole.
func (s *simulation) awaitHealing() {
	f := s.unhealed
	if f == nil {
		return
	}
	s.story.must(s.clients.Retry("the flipped bit to be noticed", func(context.Context) error {
		data, _ := readFile(f.node.copyOfDisk(), f.path) // a file that is gone has no damage
		if bytes.HasPrefix(data[min(f.position, int64(len(data))):], f.batch) {
			return fmt.Errorf("node %d still has it in %s", f.node.id, f.path)
		}
		return nil
	}))
	s.unhealed = nil
}
