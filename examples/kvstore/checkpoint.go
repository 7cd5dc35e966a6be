package kvstore

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/kauri/kauri/vfs"
)

// The file is a state in gob, and then its CRC.
const checkpointName = "checkpoint"

// writeCheckpoint durably replaces the checkpoint. A crash leaves the old one
// or the new one, whole.
func writeCheckpoint(fsys vfs.FS, dir string, snapshot state) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(snapshot); err != nil {
		return err
	}
	data := binary.BigEndian.AppendUint32(body.Bytes(), crc32.ChecksumIEEE(body.Bytes()))

	path := filepath.Join(dir, checkpointName)
	file, err := fsys.Create(path + ".tmp")
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, 0); err == nil {
		// Without this sync, the rename could reach the disk before the bytes.
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := fsys.Rename(path+".tmp", path); err != nil {
		return err
	}
	// Without this sync, a power cut could undo the rename and keep the log's truncation.
	return fsys.SyncDir(dir)
}

// readCheckpoint returns the saved state, or the empty one if there is none.
func readCheckpoint(fsys vfs.FS, dir string) (state, error) {
	saved := state{Values: map[string]string{}}
	path := filepath.Join(dir, checkpointName)
	file, err := fsys.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return saved, nil
	}
	if err != nil {
		return state{}, err
	}
	defer file.Close()

	data, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	if err != nil {
		return state{}, err
	}
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return state{}, fmt.Errorf("%s: wrong checksum", path)
	}
	if err := gob.NewDecoder(bytes.NewReader(data[:end])).Decode(&saved); err != nil {
		return state{}, fmt.Errorf("%s: %w", path, err)
	}
	return saved, nil
}
