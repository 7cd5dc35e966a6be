//go:build unix

package recovery

import (
	"fmt"
	"os"
	"syscall"

	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// checkOwner refuses another account than the broker's, such as root under sudo. The broker
// could not write the new metadata log.
func checkOwner(dataDir manifest.Dir) error {
	if dataDir.FS != vfs.OS() {
		return nil
	}
	info, err := os.Stat(dataDir.File(quorum.DirName))
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to the account with the id %d, which could not use files that root makes. Run this command as that account, as with sudo -u '#%[2]d'",
			dataDir.Path, stat.Uid)
	}
	return nil
}
