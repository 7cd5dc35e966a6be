package crash

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// logDir has a parent that Open must make too.
const logDir = "/data/log-0"

const (
	markName   = "kauri.mark"
	listName   = "kauri.segments"
	cutName    = "kauri.cut"
	epochsName = "leader-epoch-checkpoint"

	snapshotExt = ".snapshot"
	asideExt    = ".aside"
)

// files is the contents of logDir, by name.
type files map[string][]byte

// readFiles reads a clone, so that no hook sees the calls.
func readFiles(disk *vfs.Memory) files {
	disk = disk.Clone()
	names, err := disk.List(logDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	sure(err)
	all := files{}
	for _, name := range names {
		file, err := disk.Open(path.Join(logDir, name))
		sure(err)
		size, err := file.Size()
		sure(err)
		all[name] = make([]byte, size)
		_, err = file.ReadAt(all[name], 0)
		sure(err)
	}
	return all
}

// disk returns a file system on which exactly f is durable.
func (f files) disk() *vfs.Memory {
	disk := vfs.NewMemory()
	sure(errors.Join(disk.Mkdir(path.Dir(logDir)), disk.Mkdir(logDir)))
	for name, data := range f {
		writeFile(disk, name, data)
	}
	return disk.Crash(keepAll)
}

// writeFile syncs nothing.
func writeFile(disk *vfs.Memory, name string, data []byte) {
	file, err := disk.Create(path.Join(logDir, name))
	sure(err)
	_, err = file.WriteAt(data, 0)
	sure(errors.Join(err, file.Close()))
}

// sure is for calls on a file system that has no hook and no limit.
func sure(err error) {
	if err != nil {
		panic(err)
	}
}

// flipped returns f with some bits of one byte inverted.
func (f files) flipped(name string, position int, bits byte) files {
	f = maps.Clone(f)
	f[name] = slices.Clone(f[name])
	f[name][position] ^= bits
	return f
}

func (f files) names() []string { return slices.Sorted(maps.Keys(f)) }

// bases returns the base of each segment, in order.
func (f files) bases() []int64 {
	var bases []int64
	for _, name := range f.names() {
		if base, ext, _ := segment.ParseName(name); ext == segment.LogExt {
			bases = append(bases, base)
		}
	}
	return bases
}

func (f files) sum() uint64 {
	var sum uint64
	for name, data := range f {
		sum += xxhash.Sum64String(name) * (xxhash.Sum64(data) | 1)
	}
	return sum
}

func (f files) String() string {
	var b strings.Builder
	for _, name := range f.names() {
		fmt.Fprintf(&b, " %s(%d)", strings.TrimLeft(name, "0"), len(f[name]))
	}
	return b.String()
}

// tidy checks that nothing is there but a log of so many segments.
func (f files) tidy(segments int) error {
	if len(f.bases()) != segments {
		return fmt.Errorf("the log has %d segments, and its directory holds%v", segments, f)
	}
	for name := range f {
		base, ext, _ := segment.ParseName(name)
		_, hasLog := f[segment.Name(base, segment.LogExt)]
		switch {
		case name == markName, name == listName, name == epochsName, ext == snapshotExt, strings.HasSuffix(name, asideExt):
		case hasLog && slices.Contains([]string{segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt}, ext):
		default:
			return fmt.Errorf("%s is left over", name)
		}
	}
	return nil
}
