//go:build !linux

package fdpool

import (
	"io/fs"
	"os"
)

func kernelKeepsWriteErrors() bool { return false }

// An identity tells files apart. It is zero if it is not known.
type identity struct{ info fs.FileInfo }

func identify(native *os.File) (id identity) {
	if native != nil {
		id.info, _ = native.Stat() // without it there is no check
	}
	return id
}

func (a identity) admits(b identity) bool { return a.info == nil || os.SameFile(a.info, b.info) }

// Syncs are not shared here, so no volume is ever asked for.
func (identity) isOn(uint64) bool { return false }
func identifyDir(string) identity { return identity{} }
