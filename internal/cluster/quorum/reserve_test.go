//go:build unix

package quorum

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/vfs"
)

// modeRecorder notes the mode with which a file is created.
type modeRecorder struct {
	vfs.FS
	mode fs.FileMode
}

func (r *modeRecorder) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	r.mode = mode
	return r.Create(path)
}

func TestAFileBehindTheReserveIsPrivateFromItsCreation(t *testing.T) {
	dir := t.TempDir()
	original := filepath.Join(dir, "original")
	must(t, os.WriteFile(original, nil, 0o600))
	disk := &modeRecorder{FS: vfs.OS()}
	file, err := vfs.CreateLike(WithReserve(disk, dir), filepath.Join(dir, "copy"), original)
	must(t, err)
	must(t, errors.Join(file.Sync(), file.Close()))
	if disk.mode != 0o600 {
		t.Errorf("the file was created with the mode %v", disk.mode)
	}
}
