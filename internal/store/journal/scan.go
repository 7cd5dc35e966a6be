package journal

// A scan reads a run's frames from the table's start, and gives each log the locators of its entries.
//
// A frame is written only once the one before it is durable. So a frame is known to have been
// whole if the journal's mark covers it, or if a later frame follows. Bad bytes in such a frame
// are damage. In the last frame they are a torn write, whose sound entries count all the same.
//
// Damage costs a log as little as possible:
//
//   - If an entry's header is sound, the log must have those bytes in its own segment.
//   - Otherwise nobody knows whose entries were there, and every log that depended on the
//     journal at the time is taken to have lost some. A later entry clears its log of that
//     doubt, since the log cannot reach that entry with bytes missing before it.

import "github.com/kauri/kauri/internal/store/manifest"

type scan struct {
	ring    ring
	salt    salt
	limit   int64 // no frame of the run reaches beyond this
	marked  int64 // the frames below this were durable
	byToken map[uint64]*account

	frame     []byte
	lacksFile bool // one of the ring's files is missing or short
	damaged   bool
}

// scanRun reports whether it found damage.
func scanRun(dir manifest.Dir, h head, accounts map[string]*account) (damaged bool, err error) {
	s := scan{
		ring: ring{dir: dir, fileBytes: h.FileBytes, open: dir.FS.Open},
		salt: salt(h.Salt), limit: h.limit(), byToken: map[uint64]*account{},
	}
	defer s.ring.close()
	for _, a := range accounts {
		if a.Token != 0 && !a.Saved {
			a.Lost = false // this scan decides that anew
			s.byToken[a.Token] = a
		}
	}
	if len(s.byToken) == 0 {
		return false, nil
	}
	if s.marked, err = readMark(dir, s.salt); err != nil {
		return false, err
	}
	for at := h.Start; at < s.limit && err == nil; {
		at, err = s.step(at)
	}
	if s.marked > s.limit { // the table is older than the ring, and does not lead to its newest frames
		s.damaged = true
		s.doubtBelow(s.marked)
	}
	return s.damaged, err
}

// limit returns the position up to which frames may be written, until the table changes.
func (h head) limit() int64 {
	if h.Files < ringFiles {
		return h.Files * h.FileBytes
	}
	return h.Start + ringFiles*h.FileBytes
}

// step takes in the frame at a position, and returns the position of the next.
func (s *scan) step(at int64) (next int64, err error) {
	length, sound, err := s.readFrame(at)
	followed := false
	if !sound && err == nil {
		next, followed, err = s.findFrame(at + max(wholeBlocks(length), blockBytes))
	}
	if followed {
		// Beside a live writer, the frame may have been half written when it was read.
		length, sound, err = s.readFrame(at)
	}
	switch {
	case err != nil:
		return 0, err
	case sound:
		s.takeEntries(at, true)
		return at + wholeBlocks(length), nil
	case !followed && at >= s.marked && !s.lacksFile:
		s.takeEntries(at, false)
		return s.limit, nil
	}
	s.damaged = true
	if s.takeEntries(at, true) {
		return at + wholeBlocks(length), nil
	}
	s.doubtBelow(next)
	return next, nil
}

// readFrame reads a frame into s.frame, and reports whether all of it is sound.
// If its header is not, length is 0.
func (s *scan) readFrame(at int64) (length int64, sound bool, err error) {
	s.frame = s.frame[:0]
	if err := s.extend(at, blockBytes); err != nil {
		return 0, false, err
	}
	length, ok := s.salt.frameLength(at, s.frame)
	if !ok {
		s.frame = s.frame[:0]
		return 0, false, nil
	}
	if err := s.extend(at, length); err != nil {
		return 0, false, err
	}
	s.frame = s.frame[:length]
	for inFrame := frameHeaderBytes; inFrame < len(s.frame); {
		e, ok := s.salt.decodeEntry(at+int64(inFrame), s.frame[inFrame:])
		if !ok || !e.sound() {
			return length, false, nil
		}
		inFrame += entryHeaderBytes + len(e.bytes)
	}
	return length, true, nil
}

// extend reads on until s.frame has at least length bytes of the frame at a position.
func (s *scan) extend(at, length int64) error {
	have := int64(len(s.frame))
	if length <= have {
		return nil
	}
	s.frame = append(s.frame, make([]byte, length-have)...)
	return s.read(s.frame[have:], at+have)
}

func (s *scan) read(p []byte, at int64) error {
	whole, err := s.ring.read(p, at)
	s.lacksFile = s.lacksFile || !whole
	return err
}

// findFrame searches for the next sound frame header. It returns the limit if there is none.
func (s *scan) findFrame(from int64) (at int64, found bool, _ error) {
	const chunkBytes = 256 << 10
	until := min(max(from, min(s.marked, s.limit))+2*maxFrameBytes, s.limit)
	chunk := make([]byte, max(min(chunkBytes, until-from), 0))
	for ; from < until; from += chunkBytes {
		chunk = chunk[:min(int64(len(chunk)), until-from)]
		if err := s.read(chunk, from); err != nil {
			return 0, false, err
		}
		for i := int64(0); i < int64(len(chunk)); i += blockBytes {
			if _, ok := s.salt.frameLength(from+i, chunk[i:]); ok {
				return from + i, true, nil
			}
		}
	}
	return s.limit, false, nil
}

// takeEntries gives the logs their entries in s.frame, and reports whether every header was sound.
// An entry with bad bytes counts only if the frame was once whole.
func (s *scan) takeEntries(at int64, wasWhole bool) (allNamed bool) {
	for inFrame := frameHeaderBytes; inFrame < len(s.frame); {
		e, ok := s.salt.decodeEntry(at+int64(inFrame), s.frame[inFrame:])
		if !ok {
			return false
		}
		if a := s.byToken[e.token]; a != nil && (wasWhole || e.sound()) {
			a.Lost = false
			a.add(e.from, locator{at, uint32(inFrame), uint32(e.from.Size), uint32(len(e.bytes))})
		}
		inFrame += entryHeaderBytes + len(e.bytes)
	}
	return len(s.frame) > 0
}

// doubtBelow notes that entries are lost somewhere below a position.
func (s *scan) doubtBelow(until int64) {
	for _, a := range s.byToken {
		a.Lost = a.Lost || a.Since < until
	}
}
