package manifest

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A set-aside file holds the [Stranded] end of a segment, byte for byte. Kafka ignores the
// name, since it has no leading offset and none of Kafka's extensions.
const (
	asidePrefix = "kauri."
	asideExt    = ".aside"
)

// IsAside reports whether name is that of a set-aside file.
func IsAside(name string) bool {
	return strings.HasPrefix(name, asidePrefix) && strings.HasSuffix(name, asideExt)
}

// AsideOffset returns the offset at which the log ended when the named file was set aside.
// It reports false for any name that is not from [AsideName].
func AsideOffset(name string) (offset int64, ok bool) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(name, asidePrefix), ".")
	offset, err := strconv.ParseInt(digits, 10, 64)
	return offset, IsAside(name) && err == nil && offset >= 0
}

// AsideName returns the name under which to set bytes aside from a log that then ends at
// offset. The name includes their checksum, so a repeated recovery makes no second copy,
// and a later recovery at the same offset does not replace the first file.
func AsideName(offset int64, bytes io.Reader) (string, error) {
	sum := xxhash.New()
	if _, err := io.Copy(sum, bytes); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s%020d.%016x%s", asidePrefix, offset, sum.Sum64(), asideExt), nil
}

// KeptAsideName returns the set-aside name for a whole segment that healing has renamed and
// must keep. The leader epoch keeps a later healing from replacing the file.
func KeptAsideName(name string, leaderEpoch int32) string {
	return fmt.Sprintf("%sepoch%d.%s%s", asidePrefix, leaderEpoch, strings.TrimPrefix(name, asidePrefix), asideExt)
}

// WholeAsideName returns the set-aside name for a damaged segment that there was no room to repair.
func WholeAsideName(name string) string { return asidePrefix + name + asideExt }

// WriteAside copies bytes from the segment at base to a file of the given name,
// whole or not at all. Sync the directory next.
func (d Dir) WriteAside(name string, base int64, bytes *io.SectionReader) error {
	file, err := d.Create(name+TempExt, LogName(base))
	if err != nil {
		return err
	}
	// Reserving first lets each try on a full disk fail before it copies anything.
	err = file.Reserve(0, bytes.Size())
	if err == nil {
		_, err = io.Copy(io.NewOffsetWriter(file, 0), bytes)
	}
	if err == nil {
		err = file.Sync()
	}
	return d.putInPlace(name, errors.Join(err, file.Close()))
}
