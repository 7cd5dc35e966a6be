package segment

import (
	"fmt"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	pageSize = 4 << 10

	// A sync that need not grow the file skips the file system's journal. Writing zeros
	// ahead of the batches achieves that, but writes each byte twice, so it is done only
	// for small syncs.
	smallSync     = 128 << 10
	maxZerosAhead = 256 << 10

	// Unsynced bytes go to disk in steps, so that no sync finds a gigabyte.
	writebackStep = 8 << 20
)

var zeros [maxZerosAhead + pageSize]byte

// A Writer appends batches to a .log file and indexes them.
type Writer struct {
	file    vfs.File
	indexer *Indexer

	began       int64 // the size when the Writer was made
	synced      int64 // the size at the last sync
	prepared    int64 // the size at the last PrepareSync
	zeroed      int64 // the file's length, if zeros follow the batches
	writtenBack int64 // writeback has been started up to here
}

// NewWriter appends to a file that holds exactly the batches in indexer.
func NewWriter(file vfs.File, indexer *Indexer) *Writer {
	size := indexer.summary.Size
	return &Writer{file: file, indexer: indexer, began: size, synced: size, prepared: size, writtenBack: size}
}

// Append writes whole batches whose offsets follow the segment's. It does not check their
// CRCs. If the write fails, none is added, and [Writer.Trim] removes the bytes that were
// written. If the Indexer refuses a batch, those before it are added.
func (w *Writer) Append(batches []byte) error {
	if _, err := w.file.WriteAt(batches, w.indexer.summary.Size); err != nil {
		return err
	}
	for len(batches) > 0 {
		size, err := record.SizeOf(batches)
		if err != nil {
			return err
		}
		if size > len(batches) {
			return fmt.Errorf("%w: a batch of %d bytes is cut off at %d", record.ErrCorrupt, size, len(batches))
		}
		if err := w.indexer.Add(batches[:size]); err != nil {
			return err
		}
		batches = batches[size:]
	}
	w.writeBackTo(w.indexer.summary.Size &^ (writebackStep - 1))
	return nil
}

// Sync makes the batches durable. It may leave zeros after them.
func (w *Writer) Sync() error {
	size := w.indexer.summary.Size
	if size == w.synced {
		return nil
	}
	if err := w.PrepareSync(true); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.synced = size
	return nil
}

// PrepareSync is the first half of [Writer.Sync], for a caller that syncs the file itself
// and goes on appending meanwhile. It writes zeros after the batches only if zerosAhead allows it.
func (w *Writer) PrepareSync(zerosAhead bool) error {
	size := w.indexer.summary.Size
	if zerosAhead && size > w.zeroed && size-w.prepared <= smallSync {
		// Grow with use, so that many quiet logs take little space.
		end := (size + min(size-w.began, maxZerosAhead) + pageSize) &^ (pageSize - 1)
		n, err := w.file.WriteAt(zeros[:end-size], size)
		if err != nil && !vfs.IsFull(err) {
			return err
		}
		w.zeroed = size + int64(n)
	}
	w.prepared, w.writtenBack = size, size
	return nil
}

// Length returns the file's length: that of the batches, and of any zeros after them.
func (w *Writer) Length() int64 { return max(w.indexer.summary.Size, w.zeroed) }

// StartWriteback sends the whole pages of the batches to the disk, so that the next sync has less to wait for.
func (w *Writer) StartWriteback() { w.writeBackTo(w.indexer.summary.Size &^ (pageSize - 1)) }

func (w *Writer) writeBackTo(end int64) {
	if end > w.writtenBack {
		w.file.StartWriteback(w.writtenBack, end-w.writtenBack)
		w.writtenBack = end
	}
}

// Trim cuts the file after the last batch, which frees zeros, failed writes and reserved
// space, and syncs it.
func (w *Writer) Trim() error {
	size := w.indexer.summary.Size
	if err := w.file.Truncate(size); err != nil {
		return err
	}
	if err := w.file.Sync(); err != nil {
		return err
	}
	w.synced, w.prepared, w.writtenBack, w.zeroed = size, size, size, 0
	return nil
}
