package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"regexp"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// TableName is the file without which the journal's other files mean nothing.
const TableName = "kauri.journal"

const tableMagic = "kaurijnl"

var fileName = regexp.MustCompile(`(?i)^kauri\.journal(\.[0-9a-z.]*)?$`)

// OwnsName reports whether a name in the Set's directory is kept for the journal's files.
func OwnsName(name string) bool { return fileName.MatchString(name) }

// A table is the journal's state as last committed.
type table struct {
	head
	rows []row
}

// A head is the part of the table that is about no one log.
type head struct {
	Set       uint64 // random; the marks of dependent logs name it
	Salt      uint64 // of the run, or 0 if there is none
	Start     int64  // of the oldest frame that is still needed
	FileBytes int64  // the size of each of the ring's files
	Files     int64  // how many of those have been made
}

// A row is what the table says of one log.
type row struct {
	name string
	standing
}

// A standing is the part of a row that has a fixed size.
type standing struct {
	LogID   uint64 // as in the log's mark
	Token   uint64 // of the log's dependence, or 0
	Reached Place  // the log has been durable up to here, in its segment or in its saved file
	Since   int64  // no earlier frame holds an entry that the log needs
	Saved   bool   // the log's entries are in a saved file, and it needs nothing in the ring
	Lost    bool   // damage in the ring may have taken some of its entries
	Doomed  bool   // the log was about to be removed, so if its directory is missing it will not be back
}

// awaitsLog reports whether the row must be kept while its log's directory is missing.
func (s standing) awaitsLog() bool { return s.Token != 0 && !s.Doomed }

// encode returns the same block twice, so that damage to one copy costs no log its entries.
func (t *table) encode() []byte {
	body, _ := binary.Append(nil, binary.BigEndian, &t.head) // it fails only for a type without a fixed size
	for i := range t.rows {
		r := &t.rows[i]
		body, _ = binary.Append(body, binary.BigEndian, &r.standing)
		body = append(binary.BigEndian.AppendUint16(body, uint16(len(r.name))), r.name...)
	}
	return slices.Repeat(manifest.Seal(tableMagic, body), 2)
}

func decodeTable(body []byte) (t table, err error) {
	n, err := binary.Decode(body, binary.BigEndian, &t.head)
	if err != nil {
		return t, err
	}
	if t.Start < 0 || t.Start > math.MaxInt64/2 || t.Start%blockBytes != 0 || t.Files < 0 || t.Files > ringFiles ||
		t.FileBytes < MinBytes/ringFiles || t.FileBytes > MaxBytes/ringFiles || t.FileBytes%blockBytes != 0 {
		return t, errors.New("its fields contradict each other")
	}
	for body = body[n:]; len(body) > 0; {
		var r row
		if n, err = binary.Decode(body, binary.BigEndian, &r.standing); err != nil {
			return t, err
		}
		body = body[n:]
		if len(body) < 2 || len(body)-2 < int(binary.BigEndian.Uint16(body)) {
			return t, errors.New("a row is cut short")
		}
		end := 2 + int(binary.BigEndian.Uint16(body))
		r.name, body = string(body[2:end]), body[end:]
		t.rows = append(t.rows, r)
	}
	return t, nil
}

// readTable returns the zero table if there is no file.
func readTable(dir manifest.Dir) (table, error) {
	data, err := dir.Read(TableName, math.MaxInt64)
	if errors.Is(err, fs.ErrNotExist) {
		return table{}, nil
	}
	if err != nil {
		return table{}, err
	}
	body, err := dir.Unseal(TableName, tableMagic, data[:len(data)/2])
	if errors.Is(err, record.ErrCorrupt) {
		body, err = dir.Unseal(TableName, tableMagic, data[len(data)/2:])
	}
	if err != nil {
		return table{}, err
	}
	t, err := decodeTable(body)
	if err != nil {
		return table{}, &segment.CorruptError{File: dir.File(TableName), Offset: -1, Err: err}
	}
	return t, nil
}

func writeTable(dir manifest.Dir, t *table) error {
	err := dir.Replace(TableName, t.encode())
	if err == nil {
		err = dir.Sync()
	}
	if err != nil {
		return fmt.Errorf("writing the journal's table: %w", err)
	}
	return nil
}
