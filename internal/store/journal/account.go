package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
)

const (
	savedMagic = "kaurijsv"
	savedExt   = ".saved"
)

func savedName(token uint64) string { return fmt.Sprintf("%s.%016x%s", TableName, token, savedExt) }

// An account is all that the journal holds for one log: its row, and its entries in the ring.
type account struct {
	row
	// entries are those that go beyond Reached, oldest first. They are all for Reached's segment.
	entries []locator
}

// add takes an entry that is durable in the ring.
func (a *account) add(from Place, l locator) {
	if !a.Reached.before(Place{from.Cuts, from.Base, l.end()}) {
		return
	}
	if !a.Reached.sameSegment(from) {
		a.reach(Place{from.Cuts, from.Base, 0})
	}
	if n := len(a.entries); n > 0 && int64(l.position) < a.entries[n-1].end() {
		return // no writer of ours goes back, and an overlay needs its patches in order
	}
	a.entries = append(a.entries, l)
}

// reach notes that the log is durable up to a place without the ring, and lets go of the entries below.
func (a *account) reach(place Place) {
	if !a.Reached.before(place) {
		return
	}
	needed := slices.IndexFunc(a.entries, func(l locator) bool { return l.end() > place.Size })
	if needed < 0 || !a.Reached.sameSegment(place) {
		a.entries = nil
	} else {
		a.entries = a.entries[needed:]
	}
	a.Reached = place
}

// end returns the place up to which the log has been durable, with the ring's help.
func (a *account) end() Place {
	end := a.Reached
	if n := len(a.entries); n > 0 {
		end.Size = a.entries[n-1].end()
	}
	return end
}

// patches reads the log's entries, from its saved file or from the run with the given head. It
// leaves out an entry that is no longer sound, so the log must then have those bytes itself.
func (a *account) patches(dir manifest.Dir, h head) (found []patch, _ error) {
	if a.Saved {
		return readSaved(dir, a.Token)
	}
	if len(a.entries) == 0 {
		return nil, nil
	}
	r := ring{dir: dir, fileBytes: h.FileBytes, open: dir.FS.Open}
	defer r.close()
	var data []byte
	for _, l := range a.entries {
		size := entryHeaderBytes + int(l.length)
		data = slices.Grow(data[:0], size)[:size]
		if _, err := r.read(data, l.at()); err != nil {
			return nil, err
		}
		if e, ok := salt(h.Salt).decodeEntry(l.at(), data); ok && e.sound() {
			found = appendPatch(found, e.from.Size, e.bytes)
		}
	}
	return found, nil
}

// writeSaved stores patches outside the ring. Sync the directory next. No row names
// the file yet, so a crash may leave any part of it.
func writeSaved(dir manifest.Dir, token uint64, patches []patch) error {
	var body []byte
	for _, p := range patches {
		body = binary.BigEndian.AppendUint32(body, uint32(p.position))
		body = append(binary.BigEndian.AppendUint32(body, uint32(len(p.bytes))), p.bytes...)
	}
	file, err := createPrivate(dir, savedName(token))
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(manifest.Seal(savedMagic, body), 0); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, dir.Remove(savedName(token)))
	}
	return nil
}

func readSaved(dir manifest.Dir, token uint64) ([]patch, error) {
	name := savedName(token)
	body, err := dir.Read(name, math.MaxInt64)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &segment.CorruptError{File: dir.File(name), Offset: -1, Err: errors.New("it is missing")}
	}
	if err == nil {
		body, err = dir.Unseal(name, savedMagic, body)
	}
	if err != nil {
		return nil, err
	}
	patches, ok := decodePatches(body)
	if !ok {
		return nil, &segment.CorruptError{File: dir.File(name), Offset: -1, Err: errors.New("its fields contradict each other")}
	}
	return patches, nil
}

func decodePatches(body []byte) (patches []patch, ok bool) {
	const headerBytes = 8
	for end := int64(0); len(body) >= headerBytes; {
		position, length := int64(binary.BigEndian.Uint32(body)), int64(binary.BigEndian.Uint32(body[4:]))
		body = body[headerBytes:]
		if position < end || length > int64(len(body)) {
			return nil, false
		}
		patches = append(patches, patch{position, body[:length]})
		body, end = body[length:], position+length
	}
	return patches, len(body) == 0
}
