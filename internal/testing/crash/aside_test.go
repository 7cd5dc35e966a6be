package crash

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// rotAboveTheMark cuts the power so that the mark trails, and then damages the
// last segment's batch of that number. The log must end before it, and from then
// on some file must hold that batch and all that follow.
func rotAboveTheMark(number int) step {
	return func(w *world) error {
		f := readFiles(w.disk.Crash(loseAll))
		base := slices.Max(f.bases())
		name := segment.Name(base, segment.LogExt)
		var from, until int
		for range number + 1 {
			size, err := record.SizeOf(f[name][until:])
			if err != nil {
				return err
			}
			from, until = until, until+size
		}
		end := indexOf(f[name], base, nil).Summary().Size
		f = f.flipped(name, until-2, 1)
		w.moveTo(f.disk(), w.promised.edited(endAt(record.Batch(f[name][from:]).BaseOffset())))
		w.stranded = f[name][from:end]
		return nil
	}
}

// keeps checks that a segment or one set-aside file holds the stranded bytes, if
// there are any. A temporary file does not count, since the next Open removes it.
func (f files) keeps(stranded []byte) error {
	if len(stranded) == 0 {
		return nil
	}
	copies := map[bool]int{}
	for name, data := range f {
		aside := strings.HasSuffix(name, asideExt)
		if (aside || strings.HasSuffix(name, segment.LogExt)) && bytes.Contains(data, stranded) {
			copies[aside]++
		} else if aside && bytes.HasPrefix(stranded, data) {
			return fmt.Errorf("%s is incomplete", name)
		}
	}
	if len(copies) == 0 {
		return errors.New("the sound batches after the bad one are in no file")
	}
	if copies[true] > 1 {
		return fmt.Errorf("the same batches are set aside %d times", copies[true])
	}
	return nil
}

// keepsAndTells checks that an open log has kept the stranded bytes, and says so.
func keepsAndTells(l *partition.Log, disk *vfs.Memory, stranded []byte) error {
	if len(stranded) == 0 {
		return nil
	}
	if told := l.Stats().SetAsideBytes; told < int64(len(stranded)) {
		return fmt.Errorf("the log tells of %d bytes set aside, and %d are stranded", told, len(stranded))
	}
	return readFiles(disk).keeps(stranded)
}
