package partition

import "github.com/kauri/kauri/vfs"

const (
	pacedWriteBytes = 256 << 10
	// An append's sync can wait behind whatever else the disk has queued, so
	// a paced file never gets further ahead than this.
	pacedSyncBytes = 8 << 20
)

// A pacedFile takes a large output that is written beside appends, as compaction's and a backup's are.
type pacedFile struct {
	file            vfs.File
	written, synced int64 // positions
}

func (f *pacedFile) Write(data []byte) (int, error) {
	if f.written-f.synced >= pacedSyncBytes {
		if err := f.file.Sync(); err != nil { // only paces the disk
			return 0, err
		}
		f.synced = f.written
	}
	if _, err := f.file.WriteAt(data, f.written); err != nil {
		return 0, err
	}
	f.file.StartWriteback(f.written, int64(len(data)))
	f.written += int64(len(data))
	return len(data), nil
}
