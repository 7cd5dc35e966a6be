package crash

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const (
	dataDir  = "/data" // Open must make it too
	firstLog = "log-0" // the only one, but in a Set
	logDir   = dataDir + "/" + firstLog
)

const (
	markName        = "kauri.mark"
	listName        = "kauri.segments"
	cutName         = "kauri.cut"
	tableName       = "kauri.journal"
	journalMarkName = "kauri.journal.mark"
	epochsName      = "leader-epoch-checkpoint"

	snapshotExt = ".snapshot"
	asideExt    = ".aside"
	savedExt    = ".saved"
)

// files is the contents of a directory, by name.
type files map[string][]byte

// readFiles reads logDir from a clone, so that no hook sees the calls.
func readFiles(disk *vfs.Memory) files {
	f, _ := readDir(disk.Clone(), logDir)
	return f
}

// readDir returns the files in a directory that need not exist, and the names of its directories.
func readDir(disk *vfs.Memory, dir string) (all files, dirs []string) {
	names, err := disk.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	sure(err)
	all = files{}
	for _, name := range names {
		file, err := disk.Open(path.Join(dir, name))
		if errors.Is(err, syscall.EISDIR) {
			dirs = append(dirs, name)
			continue
		}
		sure(err)
		size, err := file.Size()
		sure(err)
		all[name] = make([]byte, size)
		_, err = file.ReadAt(all[name], 0)
		sure(errors.Join(err, file.Close()))
	}
	return all, dirs
}

// A tree is the contents of dataDir.
type tree struct {
	own  files            // the journal's
	dirs map[string]files // the logs', and those of removed logs
}

// readTree reads a disk that has no hook.
func readTree(disk *vfs.Memory) tree {
	own, dirs := readDir(disk, dataDir)
	t := tree{own, map[string]files{}}
	for _, name := range dirs {
		t.dirs[name], _ = readDir(disk, path.Join(dataDir, name))
	}
	return t
}

func (t tree) sum() uint64 {
	sum := t.own.sum()
	for name, f := range t.dirs {
		sum += xxhash.Sum64String(name) * (f.sum()*2 + 1)
	}
	return sum
}

func (t tree) String() string {
	text := t.own.String()
	for _, name := range slices.Sorted(maps.Keys(t.dirs)) {
		text += fmt.Sprintf(" %s/{%v }", name, t.dirs[name])
	}
	return text
}

// disk returns a file system on which exactly t is durable, in dataDir.
func (t tree) disk() *vfs.Memory {
	disk := vfs.NewMemory()
	write := func(dir string, f files) {
		sure(disk.Mkdir(dir))
		for name, data := range f {
			writeFile(disk, path.Join(dir, name), data)
		}
	}
	write(dataDir, t.own)
	for name, f := range t.dirs {
		write(path.Join(dataDir, name), f)
	}
	return disk.Crash(keepAll)
}

// with returns t with another file of the journal, or without that file if data is nil.
func (t tree) with(name string, data []byte) tree {
	t.own = maps.Clone(t.own)
	t.own[name] = data
	if data == nil {
		delete(t.own, name)
	}
	return t
}

// flipped returns a copy of a disk, with some bits of one byte of a file inverted.
func flipped(disk *vfs.Memory, name string, position int, bits byte) *vfs.Memory {
	disk = disk.Clone()
	file, err := disk.Edit(name)
	sure(err)
	var b [1]byte
	_, err = file.ReadAt(b[:], int64(position))
	sure(err)
	b[0] ^= bits
	_, err = file.WriteAt(b[:], int64(position))
	sure(errors.Join(err, file.Sync(), file.Close()))
	return disk
}

// disk returns a file system on which exactly f is durable, in logDir.
func (f files) disk() *vfs.Memory { return tree{dirs: map[string]files{firstLog: f}}.disk() }

// writeFile syncs nothing.
func writeFile(disk *vfs.Memory, name string, data []byte) {
	file, err := disk.Create(name)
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
