package fdpool

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"syscall"
)

const (
	// A larger write, or more bytes than this since a sync, are worth a sync of their own.
	maxSummedWrite = 256 << 10
	maxSummedBytes = 8 << 20
	// cheapSummedWrite is the bound on a write while descriptors are plenty, and its sum is unlikely to be needed.
	cheapSummedWrite = 4 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// unsynced is what has been written to a file since its last sync. While that is one short run of
// bytes, the file can lose its descriptor without a sync. The next sync then reads the run back:
//
//   - If Linux has kept the file's inode in memory, it has kept the error of a failed write with it,
//     and tells the first descriptor that syncs.
//   - If it has dropped the inode, it has dropped the file's pages too. The read then shows what the disk has.
//
// This relies on no other program syncing the file, which would take the error for itself.
type unsynced struct {
	from, until int64
	sum         uint32 // the CRC-32C of the bytes in between
	unknown     bool   // the changes are not such a run
	unwatched   bool   // the file has been without a descriptor since a part of the run was written
}

func (u *unsynced) needsDescriptor() bool { return u.unknown }

func (u *unsynced) noteClosed() { u.unwatched = u.from < u.until }

// after returns the state that follows a successful write. It reports false if the write does not
// fit the run, or is not worth its sum. scarce says whether descriptors have been.
func (u unsynced) after(p []byte, position int64, scarce bool) (_ unsynced, fits bool) {
	end := position + int64(len(p))
	switch {
	case u.unknown || len(p) > maxSummedWrite || len(p) > cheapSummedWrite && !scarce:
		return u, false
	case u.from == u.until || position <= u.from && end >= u.until: // the latter as a mark is written
		return unsynced{from: position, until: end, sum: crc32.Checksum(p, castagnoli)}, true
	case position == u.until && end-u.from <= maxSummedBytes:
		u.until, u.sum = end, crc32.Update(u.sum, castagnoli, p)
		return u, true
	}
	return u, false
}

const readBackBytes = 64 << 10

var readBackBuffers = sync.Pool{New: func() any { return new([readBackBytes]byte) }}

// readBack fails unless the file holds the run.
func (u *unsynced) readBack(file io.ReaderAt) error {
	buffer := readBackBuffers.Get().(*[readBackBytes]byte)
	defer readBackBuffers.Put(buffer)
	var sum uint32
	position := u.from
	for position < u.until {
		n, err := file.ReadAt(buffer[:min(readBackBytes, u.until-position)], position)
		sum, position = crc32.Update(sum, castagnoli, buffer[:n]), position+int64(n)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	if position < u.until || sum != u.sum {
		return fmt.Errorf("bytes %d to %d are not as they were written: %w", u.from, u.until, syscall.EIO)
	}
	return nil
}
