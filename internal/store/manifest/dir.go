// Package manifest reads and writes the files that kauri keeps beside Kafka's:
// the mark, the segment list and the kept half of a cut batch.
//
// The mark is the one commit point. The other two are written and synced
// first, and count only once the mark names them. docs/format.md has the bytes.
package manifest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// Kafka ignores files with these names.
const (
	MarkName = "kauri.mark"
	ListName = "kauri.segments"
	CutName  = "kauri.cut"
)

// EpochsName is the one side file of Kafka's that kauri replaces.
const EpochsName = "leader-epoch-checkpoint"

const (
	// TempExt ends the name of a file that a rename has yet to put in place.
	TempExt = ".tmp"
	// CleanedExt names compaction's output until then. Kafka, too, discards it.
	CleanedExt = segment.LogExt + ".cleaned"
	// SpareExt names an empty file that holds the place of a segment to come.
	SpareExt = segment.LogExt + TempExt
)

const (
	formatVersion = 1
	magicSize     = 8
	headSize      = magicSize + 8
	sumSize       = 8
)

// ErrVersion reports a sound file in a format that this release does not know.
var ErrVersion = errors.New("written by a newer release of kauri")

var errChecksum = errors.New("the checksum does not match")

// Dir is a partition directory.
type Dir struct {
	FS   vfs.FS
	Path string
}

// File returns the path of a file in the directory.
func (d Dir) File(name string) string { return filepath.Join(d.Path, name) }

// Segment returns the path of one of a segment's files.
func (d Dir) Segment(base int64, ext string) string { return d.File(segment.Name(base, ext)) }

// LogName returns the name of a segment's .log file.
func LogName(base int64) string { return segment.Name(base, segment.LogExt) }

// ErrUnsure marks a failed [Dir.Sync], after which nobody knows what a power
// cut would leave.
var ErrUnsure = errors.New("the directory's names may not be durable")

// Sync makes the directory's names durable. Its error is [ErrUnsure], unless it
// was [OutOfDescriptors] and so never began.
func (d Dir) Sync() error {
	err := d.FS.SyncDir(d.Path)
	if err != nil && !OutOfDescriptors(err) {
		return fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	return err
}

// OutOfDescriptors reports whether err is from an open for which the process or
// the system had no descriptor. That call has done nothing, and may be tried again.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Make creates the directory and its parents, if need be. It syncs nothing.
func (d Dir) Make() error {
	info, err := d.FS.Stat(d.Path)
	switch parent := filepath.Dir(d.Path); {
	case err == nil && !info.IsDir:
		return fmt.Errorf("%s is a file, and a log is a directory", d.Path)
	case !errors.Is(err, fs.ErrNotExist) || parent == d.Path:
		return err
	default:
		if err := (Dir{d.FS, parent}).Make(); err != nil {
			return err
		}
	}
	if err := d.FS.Mkdir(d.Path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Read returns a file's contents, or its first limit bytes.
func (d Dir) Read(name string, limit int64) ([]byte, error) {
	file, err := d.FS.Open(d.File(name))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(size, limit))
	n, err := file.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// Create makes an empty file that no more accounts can read than can read the
// named originals.
func (d Dir) Create(name string, originals ...string) (vfs.File, error) {
	paths := make([]string, len(originals))
	for i, original := range originals {
		paths[i] = d.File(original)
	}
	return vfs.CreateLike(d.FS, d.File(name), paths...)
}

// Replace puts data under name, whole or not at all. The name is durable after
// the next [Dir.Sync]. The file is as private as the one it replaces, and as the
// originals that data comes from. If none is named, the log's mark stands for them.
func (d Dir) Replace(name string, data []byte, originals ...string) error {
	if len(originals) == 0 {
		originals = []string{MarkName}
	}
	file, err := d.Create(name+TempExt, append(slices.Clip(originals), name)...)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		if _, err = file.WriteAt(data, 0); err == nil {
			err = file.Sync()
		}
	}
	return d.putInPlace(name, errors.Join(err, file.Close()))
}

// putInPlace gives a temporary file its name, or removes it if writing it failed with err.
func (d Dir) putInPlace(name string, err error) error {
	temp := d.File(name + TempExt)
	if err == nil {
		err = d.FS.Rename(temp, d.File(name))
	}
	if err != nil {
		_ = d.FS.Remove(temp) // the next Open removes it otherwise
	}
	return err
}

// Remove unlinks a file if it exists.
func (d Dir) Remove(name string) error {
	if err := d.FS.Remove(d.File(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d Dir) corrupt(name string, position, offset int64, cause error) error {
	return &segment.CorruptError{File: d.File(name), Position: position, Offset: offset, Err: cause}
}

// appendHead starts a block with its kind and format version.
func appendHead(dst []byte, magic string) []byte {
	return appendInts(append(dst, magic...), formatVersion)
}

// appendSum ends the block that starts at dst[from].
func appendSum(dst []byte, from int) []byte {
	return binary.BigEndian.AppendUint64(dst, xxhash.Sum64(dst[from:]))
}

func appendInts(dst []byte, values ...int64) []byte {
	for _, value := range values {
		dst = binary.BigEndian.AppendUint64(dst, uint64(value))
	}
	return dst
}

// readInts fills the targets from data, which must be long enough, and returns
// the rest.
func readInts(data []byte, targets ...*int64) []byte {
	for _, target := range targets {
		*target, data = int64(binary.BigEndian.Uint64(data)), data[8:]
	}
	return data
}

// checkSum returns a block without its checksum.
func checkSum(block []byte) ([]byte, error) {
	end := len(block) - sumSize
	if end < 0 || xxhash.Sum64(block[:end]) != binary.BigEndian.Uint64(block[end:]) {
		return nil, errChecksum
	}
	return block[:end], nil
}

// openBlock returns what lies between a block's head and its checksum. The sum
// comes first, so that damage is never taken for a newer version.
func openBlock(block []byte, magic string) ([]byte, error) {
	return openBlockUpTo(formatVersion, block, magic)
}

func openBlockUpTo(latest int64, block []byte, magic string) ([]byte, error) {
	body, err := checkSum(block)
	if err != nil {
		return nil, err
	}
	if len(body) < headSize || string(body[:magicSize]) != magic {
		return nil, errors.New("this is another kind of file")
	}
	var version int64
	body = readInts(body[magicSize:], &version)
	if version < formatVersion || version > latest {
		return nil, fmt.Errorf("%w: format version %d, and this release reads %d", ErrVersion, version, latest)
	}
	return body, nil
}

// blockError places an error of openBlock in its file.
func (d Dir) blockError(name string, err error) error {
	if errors.Is(err, ErrVersion) {
		return fmt.Errorf("%s: %w", d.File(name), err)
	}
	return d.corrupt(name, 0, -1, err)
}

// Seal returns body as a block: its kind, the format version and a checksum.
// The magic has eight bytes.
func Seal(magic string, body []byte) []byte { return SealAs(formatVersion, magic, body) }

// SealAs is [Seal] with a later version, which earlier releases refuse.
func SealAs(version int64, magic string, body []byte) []byte {
	return appendSum(append(appendInts([]byte(magic), version), body...), 0)
}

// Unseal returns the body of a block that was read from the named file.
func (d Dir) Unseal(name, magic string, block []byte) ([]byte, error) {
	return d.UnsealUpTo(formatVersion, name, magic, block)
}

// UnsealUpTo is [Dir.Unseal] for a kind of file that has several versions.
func (d Dir) UnsealUpTo(latest int64, name, magic string, block []byte) ([]byte, error) {
	body, err := openBlockUpTo(latest, block, magic)
	if err != nil {
		return nil, d.blockError(name, err)
	}
	return body, nil
}
