package repair_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func writeWithMode(t *testing.T, path string, data []byte, mode fs.FileMode) {
	t.Helper()
	check(t, errors.Join(os.WriteFile(path, data, mode), os.Chmod(path, mode)))
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Stat(path)
	check(t, err)
	if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has the mode %04o, want %04o", filepath.Base(path), got, want)
	}
}

// repairOnDisk returns the backup's directory.
func repairOnDisk(t *testing.T, dir string) string {
	t.Helper()
	backup := filepath.Join(t.TempDir(), "backup")
	plan, err := repair.Prepare(manifest.Dir{FS: vfs.OS(), Path: dir}, keepRest)
	check(t, err)
	check(t, errors.Join(plan.Apply(backup), plan.Close()))
	return backup
}

func TestRecordsKeepTheModeOfTheFileThatTheyCameFrom(t *testing.T) {
	dir := t.TempDir()
	writeWithMode(t, filepath.Join(dir, logName(0)), batch(0, 2), 0o644)
	writeWithMode(t, filepath.Join(dir, logName(9)), slices.Concat(batch(2, 1), batch(3, 1)), 0o600) // misnamed
	backup := repairOnDisk(t, dir)

	wantMode(t, filepath.Join(dir, logName(2)), 0o600)
	wantMode(t, filepath.Join(dir, segment.Name(2, segment.TimeIndexExt)), 0o600)
	wantMode(t, filepath.Join(backup, "originals", logName(9)), 0o600)
	wantMode(t, filepath.Join(backup, "originals"), 0o700)
	wantMode(t, filepath.Join(backup, "undo.sh"), 0o600)
	wantMode(t, backup, 0o700)
}

// aclForOneReader lets the owner read and write, and one other account read. The file's
// mode then shows 0640, although its group may read nothing.
func aclForOneReader() []byte {
	type entry struct {
		Tag, Permissions uint16
		ID               uint32
	}
	const version, owner, user, group, mask, others, noID = 2, 0x01, 0x02, 0x04, 0x10, 0x20, 1<<32 - 1
	acl, _ := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian,
		[]entry{{owner, 6, noID}, {user, 4, 1234}, {group, 0, noID}, {mask, 4, noID}, {others, 0, noID}})
	return acl
}

func TestARewrittenSegmentHasTheOldOnesAccessControlList(t *testing.T) {
	const access, inherited = "system.posix_acl_access", "system.posix_acl_default"
	for _, onFile := range []bool{true, false} {
		dir := t.TempDir()
		path := filepath.Join(dir, logName(0))
		writeWithMode(t, path, slices.Concat(batch(0, 1), batch(1, 1), []byte("junk")), 0o640)
		var want []byte
		var err error
		if onFile {
			want = aclForOneReader()
			err = unix.Setxattr(path, access, want, 0)
		} else {
			err = unix.Setxattr(dir, inherited, aclForOneReader(), 0)
		}
		if err != nil {
			t.Skip("the file system takes no access control list:", err)
		}
		repairOnDisk(t, dir)

		got := make([]byte, 1024)
		size, _ := unix.Getxattr(path, access, got)
		if got = got[:max(size, 0)]; !bytes.Equal(got, want) {
			t.Errorf("the segment has the list %x, want %x", got, want)
		}
	}
}
