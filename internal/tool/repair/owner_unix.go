//go:build unix

package repair

import (
	"os"
	"syscall"
)

func takeOwner(file *os.File, old os.FileInfo) error {
	current, err := file.Stat()
	if err != nil {
		return err
	}
	have, _ := current.Sys().(*syscall.Stat_t)
	want, _ := old.Sys().(*syscall.Stat_t)
	if have == nil || want == nil || have.Uid == want.Uid && have.Gid == want.Gid {
		return nil
	}
	return file.Chown(int(want.Uid), int(want.Gid))
}
