package vfs

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
)

// access says who may use a file. It is zero on file systems that have no such notion.
type access struct {
	known        bool
	mode         fs.FileMode
	owner, group int
}

const (
	ownerReadWrite fs.FileMode = 0o600
	ownerBits      fs.FileMode = 0o700
	groupBits      fs.FileMode = 0o070
	otherBits      fs.FileMode = 0o007
)

// forAnyGroup returns a mode that is safe whichever group a file has: its group and others
// get only the rights that a gives to both.
func (a access) forAnyGroup() fs.FileMode {
	group, others := (a.mode&groupBits)>>3, a.mode&otherBits
	shared := group & others
	return a.mode&ownerBits | ownerReadWrite | shared<<3 | shared
}

// narrowedBy returns the access that both a and b grant. a's owner stays.
func (a access) narrowedBy(b access) access {
	if !a.known || !b.known {
		return cmp.Or(a, b)
	}
	if b.group != a.group {
		a.mode, b.mode = a.forAnyGroup(), b.forAnyGroup()
	}
	a.mode &= b.mode
	return a
}

// CreateLike is [FS.Create] for a file that takes the place of others, or is
// derived from them. Its mode admits no account that one of the originals shuts
// out, and it gets the first one's owner and group if the process may give them.
// Originals that do not exist are passed over. A mode from [WithMode] narrows it further.
func CreateLike(fsys FS, path string, originals ...string) (File, error) {
	var allowed access
	for _, original := range originals {
		info, err := fsys.Stat(original)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		allowed = allowed.narrowedBy(info.access)
	}
	if !allowed.known {
		return fsys.Create(path)
	}
	var file File
	var err error
	if creator, ok := fsys.(modeCreator); ok {
		file, err = creator.CreateMode(path, allowed.forAnyGroup()&fileMode)
	} else {
		file, err = fsys.Create(path)
	}
	if err != nil {
		return nil, err
	}
	err = withNative(file, func(native *os.File) error { return restrict(native, allowed, modeLimit(fsys)) })
	if err != nil {
		return nil, errors.Join(err, file.Close(), fsys.Remove(path))
	}
	return file, nil
}

// restrict gives an empty file the owner, group and mode that allowed calls for, within limit.
func restrict(file *os.File, allowed access, limit fs.FileMode) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	has := accessOf(info)
	if has.owner != allowed.owner || has.group != allowed.group {
		// Only root may set the owner, and only a member the group.
		if file.Chown(allowed.owner, allowed.group) == nil || file.Chown(-1, allowed.group) == nil {
			has.group = allowed.group
		}
	}
	// Rights that the umask removed stay removed. But if the file has the originals' group,
	// it gets the rights that they give to that group alone.
	mode := has.mode & allowed.forAnyGroup()
	if has.group == allowed.group {
		mode |= allowed.mode & groupBits &^ allowed.forAnyGroup()
	}
	return changeMode(file, has.mode, mode&limit)
}
