package main

import (
	"bufio"
	"errors"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A line is a line of input without its ending, or the reason why there is none.
type line struct {
	number int64 // from 1, counting empty lines too
	text   []byte
	err    error
}

var errLongLine = errors.New("the line is too long")

// readLines yields each line that is not empty, as soon as it has ended. The
// text is the caller's to keep. It stops after a line with an error.
func readLines(input io.Reader, maxBytes int) iter.Seq[line] {
	return func(yield func(line) bool) {
		buffered := bufio.NewReaderSize(input, 64<<10)
		input = buffered
		// BOMOverride waits for three bytes, which would hold up a short first line.
		first, err := buffered.Peek(1)
		if errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			yield(line{number: 1, err: err})
			return
		} else if first[0] >= 0xef {
			input = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
		}

		source := &failingReader{Reader: input}
		scanner := bufio.NewScanner(source)
		scanner.Buffer(make([]byte, min(maxBytes, 64<<10)), maxBytes+len("\r\n"))
		// Only the true end of the input ends a line. After a failure it is cut short.
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			return bufio.ScanLines(data, atEOF && !source.failed)
		})
		number := int64(1)
		for ; scanner.Scan(); number++ {
			if text := scanner.Bytes(); len(text) > 0 && !yield(line{number: number, text: append([]byte{}, text...)}) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(line{number: number, err: errLongLine})
		} else if err != nil {
			yield(line{number: number, err: err})
		}
	}
}

// A failingReader remembers whether reading failed.
type failingReader struct {
	io.Reader
	failed bool
}

func (r *failingReader) Read(data []byte) (int, error) {
	n, err := r.Reader.Read(data)
	r.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}
