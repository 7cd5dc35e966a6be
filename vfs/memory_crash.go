package vfs

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
)

// A crash starts from what each file and directory had at its last sync, and replays the
// changes since then, keeping, losing or damaging each by chance.

const (
	sectorBytes = 512
	// maxGarbageBytes bounds the cost of a large growth; the rest reads as zeros.
	maxGarbageBytes = 64 << 10
)

// Crash returns a new file system as a power cut now could leave m, which is
// not affected. It has m's capacity, but no locks, open files or hook.
//
// Seed 0 loses all that is not synced, and seed 1 keeps it all. Any other seed
// decides each unsynced change by itself, the same way every time:
//
//   - A write is kept, lost, cut at any byte, reduced to some of its 512-byte
//     sectors, or garbled in the bytes that it changes.
//   - A change of size is kept or lost. Growth whose data did not land reads as
//     zeros or garbage.
//   - A creation, removal or rename is kept or lost, and a lost directory takes
//     its files with it. A renamed file has its old name or its new one, and the
//     target is the old file or the new one.
func (m *Memory) Crash(seed uint64) *Memory {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := crash{fs: &Memory{capacity: m.capacity}, random: rand.New(rand.NewPCG(seed, 0x6b61757269))}
	c.odds = c.chooseOdds(seed)
	c.fs.root = c.node(m.root, nil, "")
	return c.fs
}

type crash struct {
	fs     *Memory
	random *rand.Rand
	odds   odds
}

// odds are one crash's probabilities, in percent.
type odds struct {
	write, size, name int // that such a change is kept
	damage            int // that a write is torn or garbled instead
	garbage           int // that growth shows stale bytes
}

// chooseOdds favours the extremes: with even odds, a long run of changes would
// almost never be kept but for one, or lost but for one.
func (c *crash) chooseOdds(seed uint64) odds {
	switch seed {
	case 0:
		return odds{}
	case 1:
		return odds{write: 100, size: 100, name: 100}
	}
	switch c.random.IntN(4) {
	case 0:
		return odds{write: 5, size: 5, name: 5, damage: 3, garbage: 50}
	case 1:
		return odds{write: 95, size: 95, name: 95, damage: 3, garbage: 50}
	}
	pick := func() int { return [...]int{0, 20, 50, 80, 100}[c.random.IntN(5)] }
	return odds{write: pick(), size: pick(), name: pick(), damage: pick(), garbage: pick()}
}

func (c *crash) chance(percent int) bool { return c.random.IntN(100) < percent }

func (c *crash) node(old, parent *node, name string) *node {
	n := &node{parent: parent, name: name, modTime: old.modTime}
	if old.dir == nil {
		n.data = c.file(&old.data)
		c.fs.used += n.data.allocated
		return n
	}
	entries := c.entries(old.dir)
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entries[name] = c.node(entries[name], n, name)
	}
	n.dir = &directory{entries: entries}
	return n
}

// entries returns the names that survive in a directory.
func (c *crash) entries(d *directory) map[string]*node {
	entries := d.durable()
	for i, kept := range c.chooseMoves(d.pending) {
		if !kept {
			continue
		}
		switch mv := d.pending[i]; {
		case mv.to == "":
			delete(entries, mv.from)
		case mv.from == "" || entries[mv.from] == mv.node:
			delete(entries, mv.from)
			entries[mv.to] = mv.node
		default: // an earlier move was lost, so the node has an older name or none
			maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == mv.node })
			entries[mv.to] = mv.node
		}
	}
	return entries
}

// chooseMoves decides for each move whether it is kept. They are independent, except that a
// rename is kept if a kept later move reuses its old name. Otherwise the file would have
// neither name.
func (c *crash) chooseMoves(moves []move) []bool {
	kept := make([]bool, len(moves))
	reused := map[string]bool{}
	for i, mv := range slices.Backward(moves) {
		kept[i] = c.chance(c.odds.name) || mv.to != "" && reused[mv.from]
		switch {
		case !kept[i]:
		case mv.to == "":
			reused[mv.from] = true
		default:
			reused[mv.to] = true
		}
	}
	return kept
}

func (c *crash) file(d *fileData) fileData {
	// A write's bytes are stored even if its growth is lost, since a later growth may uncover them.
	disk, size := d.disk.share(), d.disk.size
	for _, ch := range d.pending {
		if from := max(ch.before, disk.size); ch.after > from && c.chance(c.odds.garbage) {
			disk.write(c.garbage(int(min(ch.after-from, maxGarbageBytes))), from)
		}
		end := c.land(&disk, ch)
		switch {
		case ch.after == ch.before || !c.chance(c.odds.size):
		case ch.after < ch.before:
			size = ch.after
			disk.resize(size)
		case end < ch.end() && c.chance(50):
			size = max(ch.before, end)
		default:
			size = ch.after
		}
	}
	disk.resize(size)
	allocated := max(size, d.allocatedOnDisk)
	if c.chance(c.odds.size) {
		allocated = max(size, d.allocated)
	}
	return fileData{cache: disk.share(), disk: disk.share(), allocated: allocated, allocatedOnDisk: allocated}
}

// land stores whatever part of a write survives, and returns the position at which that part ends.
func (c *crash) land(disk *content, ch change) (end int64) {
	if len(ch.bytes) == 0 {
		return ch.end()
	}
	if !c.chance(c.odds.damage) {
		if c.chance(c.odds.write) {
			disk.write(ch.bytes, ch.position)
		}
		return ch.end()
	}
	switch c.random.IntN(3) {
	case 0:
		ch.bytes = ch.bytes[:c.random.IntN(len(ch.bytes))]
		disk.write(ch.bytes, ch.position)
	case 1:
		c.landSectors(disk, ch)
	default:
		c.garble(disk, ch)
	}
	return ch.end()
}

func (c *crash) landSectors(disk *content, ch change) {
	share := [...]int{10, 50, 90}[c.random.IntN(3)]
	for start := ch.position; start < ch.end(); {
		end := min(ch.end(), start-start%sectorBytes+sectorBytes)
		if c.chance(share) {
			disk.write(ch.bytes[start-ch.position:end-ch.position], start)
		}
		start = end
	}
}

// garble stores a write with one byte, a stretch or all of it wrong. It spares bytes that
// the disk already had with the same value. A real write stores whole sectors, so that is
// the same assumption as sparing the bytes beside the write's range.
func (c *crash) garble(disk *content, ch change) {
	start, length := 0, len(ch.bytes)
	if kind := c.random.IntN(3); kind > 0 {
		start, length = c.random.IntN(length), 1
		if kind == 2 {
			length += c.random.IntN(len(ch.bytes) - start)
		}
	}
	position := ch.position + int64(start)
	old, noise := make([]byte, length), c.garbage(length)
	disk.read(old, position)
	for i, b := range ch.bytes[start : start+length] {
		if old[i] == b {
			noise[i] = b
		}
	}
	disk.write(ch.bytes, ch.position)
	disk.write(noise, position)
}

func (c *crash) garbage(length int) []byte {
	bytes := make([]byte, 0, length+8)
	for len(bytes) < length {
		bytes = binary.LittleEndian.AppendUint64(bytes, c.random.Uint64())
	}
	return bytes[:length]
}
