package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"unsafe"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	ringFiles = 8

	// MinBytes and MaxBytes bound the size of the ring.
	MinBytes = ringFiles * blockBytes
	MaxBytes = 1 << 40

	markName  = TableName + ".mark"
	markMagic = "kaurijmk"
)

func ringName(file int64) string { return fmt.Sprintf("%s.%d", TableName, file) }

// A ring is the journal's files as one range of positions, which wraps around. It opens
// each file at its first use, and is not safe for concurrent use.
type ring struct {
	dir       manifest.Dir
	fileBytes int64
	open      func(path string) (vfs.File, error)
	files     [ringFiles]vfs.File
}

// piece returns which file holds a position, where in that file, and how many of length bytes fit there.
func (r *ring) piece(at int64, length int) (file, position int64, fits int) {
	position = at % r.fileBytes
	return at / r.fileBytes % ringFiles, position, int(min(int64(length), r.fileBytes-position))
}

func (r *ring) file(number int64) (_ vfs.File, err error) {
	if r.files[number] == nil {
		r.files[number], err = r.open(r.dir.File(ringName(number)))
	}
	return r.files[number], err
}

// read fills p. What a missing or short file lacks reads as zeros, and makes whole false.
func (r *ring) read(p []byte, at int64) (whole bool, _ error) {
	for whole = true; len(p) > 0; {
		number, position, fits := r.piece(at, len(p))
		n := 0
		file, err := r.file(number)
		if err == nil {
			n, err = file.ReadAt(p[:fits], position)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, io.EOF) {
			return false, err
		}
		clear(p[n:fits])
		whole = whole && n == fits
		p, at = p[fits:], at+int64(fits)
	}
	return whole, nil
}

// store writes whole blocks, and syncs them.
func (r *ring) store(blocks []byte, at int64) error {
	for len(blocks) > 0 {
		number, position, fits := r.piece(at, len(blocks))
		file, err := r.file(number)
		if err != nil {
			return err
		}
		if _, err := file.WriteAt(blocks[:fits], position); err != nil {
			return err
		}
		if err := file.Sync(); err != nil {
			return err
		}
		blocks, at = blocks[fits:], at+int64(fits)
	}
	return nil
}

func (r *ring) close() {
	for _, file := range r.files {
		if file != nil {
			_ = file.Close() // whatever was written has been synced
		}
	}
}

// makeRingFile writes a file full of zeros. Overwriting those needs no free space,
// and its sync need not wait for the file system's own journal.
func makeRingFile(dir manifest.Dir, number, size int64) error {
	file, err := createPrivate(dir, ringName(number))
	if err != nil {
		return err
	}
	bypassCache(file)
	err = file.Reserve(0, size)
	zeros := alignedBuffer(min(size, 1<<20))
	for position := int64(0); position < size && err == nil; position += int64(len(zeros)) {
		_, err = file.WriteAt(zeros[:min(int64(len(zeros)), size-position)], position)
	}
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, dir.Remove(ringName(number)))
	}
	return dir.Sync()
}

// createPrivate makes a file that only its owner can read, since it may hold the records of any log.
func createPrivate(dir manifest.Dir, name string) (vfs.File, error) {
	return manifest.CreateMode(dir.FS, dir.File(name), privateMode)
}

const privateMode = 0o600

// alignedBuffer returns memory that starts at a multiple of blockBytes, as direct I/O demands.
func alignedBuffer(size int64) []byte {
	buffer := make([]byte, size+blockBytes)
	skip := int64(-uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) % blockBytes)
	return buffer[skip : skip+size : skip+size]
}

// writeMark notes, without a sync, that a run's frames are durable up to end.
func writeMark(file vfs.File, s salt, end int64) error {
	body := binary.BigEndian.AppendUint64(make([]byte, 0, 16), uint64(s))
	_, err := file.WriteAt(manifest.Seal(markMagic, binary.BigEndian.AppendUint64(body, uint64(end))), 0)
	return err
}

// readMark returns 0 if the mark says nothing of a run. A power cut may have torn or lost it.
func readMark(dir manifest.Dir, s salt) (end int64, _ error) {
	body, err := dir.Read(markName, blockBytes)
	if err == nil {
		body, err = dir.Unseal(markName, markMagic, body)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, record.ErrCorrupt):
		return 0, nil
	case err != nil || len(body) != 16 || salt(binary.BigEndian.Uint64(body)) != s:
		return 0, err
	}
	return int64(binary.BigEndian.Uint64(body[8:])), nil
}
