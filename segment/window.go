package segment

import (
	"errors"
	"io"
	"sync"

	"github.com/kauri/kauri/record"
)

const (
	firstRead = 4 << 10
	fullRead  = 256 << 10
)

var readBuffers = sync.Pool{New: func() any { return new([fullRead]byte) }}

// window is a read-ahead buffer over a file. Its reads start small, for a
// lookup, and double while they go on, for a scan.
type window struct {
	file   io.ReaderAt
	end    int64 // never read at or past this
	start  int64 // position of data[0]
	data   []byte
	ahead  int // size of the next read
	pooled *[fullRead]byte
	large  []byte // for a batch that outgrows pooled
	given  bool   // the caller keeps what it is given, so every read gets new memory
	exact  bool   // a read costs only its bytes, so none reads ahead
}

// use empties the window, and has it read from file.
func (w *window) use(file io.ReaderAt, exact bool) { w.file, w.exact, w.data = file, exact, nil }

// holds reports whether the window has the bytes from position up to end.
func (w *window) holds(position, end int64) bool {
	return position >= w.start && end <= w.start+int64(len(w.data))
}

// at returns length bytes from position, or as many as the file has.
func (w *window) at(position int64, length int) ([]byte, error) {
	skip := position - w.start
	if skip < 0 || skip+int64(length) > int64(len(w.data)) {
		if err := w.fill(position, length); err != nil {
			return nil, err
		}
		skip, length = 0, min(length, len(w.data))
	}
	return w.data[skip : int(skip)+length : int(skip)+length], nil
}

// upTo returns some of the bytes from position to end: those that the window holds, or else
// those of one more read. It returns none if the file ends at position.
func (w *window) upTo(position, end int64) ([]byte, error) {
	if position < w.start || position >= w.start+int64(len(w.data)) {
		if err := w.fill(position, int(min(end-position, firstRead))); err != nil {
			return nil, err
		}
	}
	held := w.data[position-w.start:]
	return held[:min(int64(len(held)), end-position)], nil
}

// fill moves the window to position, and reads at least length bytes if the file has them.
func (w *window) fill(position int64, length int) error {
	var kept []byte
	if skip := position - w.start; skip >= 0 && skip < int64(len(w.data)) {
		kept = w.data[skip:]
	}
	w.ahead = min(max(w.ahead, firstRead), fullRead)
	size := max(length, w.ahead)
	if w.exact {
		size = length
	} else if w.given && length > record.HeaderSize {
		// Whatever is read of a later batch must be copied to the next buffer. To keep that
		// small, guess that all batches have this length, and end the read just after a
		// header.
		size += record.HeaderSize - size%length
	}
	buffer := w.buffer(int(min(int64(size), w.end-position)))
	w.ahead *= 2

	have := copy(buffer, kept)
	n, err := w.file.ReadAt(buffer[have:], position+int64(have))
	w.start, w.data = position, buffer[:have+n]
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (w *window) buffer(size int) []byte {
	if w.given {
		return make([]byte, size)
	}
	if size > fullRead {
		if size > cap(w.large) {
			w.large = make([]byte, size+size/8)
		}
		return w.large[:size]
	}
	if w.pooled == nil {
		w.pooled = readBuffers.Get().(*[fullRead]byte)
	}
	return w.pooled[:size]
}

func (w *window) release() {
	if w.pooled != nil {
		readBuffers.Put(w.pooled)
	}
	w.pooled, w.large, w.data = nil, nil, nil
}
