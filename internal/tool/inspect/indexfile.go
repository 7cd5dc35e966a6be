package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/store/txnindex"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
	"github.com/kauri/kauri/vfs"
)

// maxIndexBytes is more than an index of the largest segment takes, even with an entry for
// every batch.
const maxIndexBytes = 512 << 20

// IndexFile is one of a segment's three indexes, up to its first fault.
type IndexFile struct {
	Path    string
	Ext     string
	Offsets index.Index       // of an .index
	Times   timeindex.Index   // of a .timeindex
	Aborts  []segment.Aborted // of a .txnindex
	Padding int64             // bytes of zeros after the entries
	Fault   *Fault
}

// ReadIndex reads the index at path, whose name gives its kind and its base
// offset. It does not hold the entries against the segment.
func ReadIndex(path string) (*IndexFile, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, plain(err)
	}
	base, ext, _ := segment.ParseName(filepath.Base(path))
	for _, kind := range indexExts {
		if strings.HasPrefix(ext, kind) {
			return readIndex(path, base, kind)
		}
	}
	return nil, fmt.Errorf("%s is no index: its name must be like %s, with that ending, %s or %s",
		path, segment.Name(0, segment.IndexExt), segment.TimeIndexExt, segment.TxnIndexExt)
}

// indexOf returns nil for an index that is absent.
func (l *Log) indexOf(p *segmentFile, ext string) (*IndexFile, error) {
	if l.dir.Path == "" {
		return nil, nil
	}
	x, err := readIndex(l.dir.Segment(p.base, ext), p.base, ext)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return x, err
}

func readIndex(path string, base int64, ext string) (*IndexFile, error) {
	data, err := readWhole(path)
	if err != nil {
		return nil, err
	}
	x := &IndexFile{Path: path, Ext: ext}
	var used int
	switch ext {
	case segment.IndexExt:
		x.Offsets, err = index.Parse(base, data)
		used = len(x.Offsets.Bytes())
	case segment.TimeIndexExt:
		x.Times, err = timeindex.Parse(base, data)
		used = len(x.Times.Bytes())
	default:
		x.Aborts, err = segment.ParseTxnIndex(data)
		used = len(x.Aborts) * txnindex.EntrySize
	}
	if err == nil {
		x.Padding = int64(len(data) - used)
		return x, nil
	}
	x.Fault = &Fault{File: path, Position: int64(used), Offset: -1, Cause: err.Error(), InIndex: true}
	if match := parseFailure.FindStringSubmatch(err.Error()); match != nil {
		x.Fault.Position, _ = strconv.ParseInt(match[1], 10, 64)
		x.Fault.Cause = causeOf(errors.New(match[2]))
	}
	return x, nil
}

// parseFailure takes the position and the cause from the error of an index's parser.
var parseFailure = regexp.MustCompile(`byte (\d+): (.*)`)

func readWhole(path string) ([]byte, error) {
	info, err := statRegular(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxIndexBytes {
		return nil, fmt.Errorf("%s has %d bytes, which is too large for an index", path, info.Size())
	}
	data, err := manifest.Dir{FS: vfs.OS(), Path: filepath.Dir(path)}.Read(filepath.Base(path), maxIndexBytes)
	return data, plain(err)
}

// vouchedIndexes returns p's indexes if they match the checksums in the mark or the list.
func (l *Log) vouchedIndexes(p *segmentFile) (segment.Indexes, bool) {
	if !p.summed {
		return segment.Indexes{}, false
	}
	offsets, offsetsErr := readWhole(l.dir.Segment(p.base, segment.IndexExt))
	times, timesErr := readWhole(l.dir.Segment(p.base, segment.TimeIndexExt))
	aborts, _ := readWhole(l.dir.Segment(p.base, segment.TxnIndexExt)) // the checksum says whether there should be one
	if offsetsErr != nil || timesErr != nil || !p.stored.Vouches(segment.Files{Index: offsets, TimeIndex: times, TxnIndex: aborts}) {
		return segment.Indexes{}, false
	}
	return segment.Indexes{Offsets: index.View(p.base, offsets), Times: timeindex.View(p.base, times)}, true
}
