package repair

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// takeACL gives a file the POSIX access control list of the file at oldPath, or none if
// that has none. Copying the mode alone would not do: under such a list the group bits are
// only an upper bound, and a new file inherits its directory's default list.
func takeACL(file *os.File, oldPath string) error {
	const name, maxSize = "system.posix_acl_access", 64 << 10
	absent := func(err error) bool { return errors.Is(err, unix.ENODATA) || errors.Is(err, errors.ErrUnsupported) }
	acl := make([]byte, maxSize)
	size, err := unix.Getxattr(oldPath, name, acl)
	if err == nil {
		return os.NewSyscallError("fsetxattr", unix.Fsetxattr(int(file.Fd()), name, acl[:size], 0))
	}
	if !absent(err) {
		return os.NewSyscallError("getxattr", err)
	}
	if err := unix.Fremovexattr(int(file.Fd()), name); !absent(err) {
		return os.NewSyscallError("fremovexattr", err)
	}
	return nil
}
