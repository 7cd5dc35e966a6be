package main

import (
	"bufio"
	"bytes"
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
		// BOMOverride waits for three bytes, which would hold up a short first line. So it is
		// used only if the first byte can begin a byte order mark.
		first, err := buffered.Peek(1)
		if err == nil && first[0] >= 0xef {
			buffered = bufio.NewReaderSize(transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), 64<<10)
		}
		for number := int64(1); ; number++ {
			var text []byte
			if err == nil {
				text, err = readLine(buffered, maxBytes)
			}
			if err != nil && !errors.Is(err, io.EOF) {
				yield(line{number: number, err: err}) // without the text, which is cut short
				return
			}
			if len(text) > 0 && !yield(line{number: number, text: text}) || err != nil {
				return
			}
		}
	}
}

// readLine returns a line without its ending. A last line that has no ending comes with io.EOF.
func readLine(input *bufio.Reader, maxBytes int) (text []byte, _ error) {
	for {
		piece, err := input.ReadSlice('\n')
		text = append(text, piece...)
		if len(text) > maxBytes+len("\r\n") {
			return nil, errLongLine
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return bytes.TrimSuffix(bytes.TrimSuffix(text, []byte("\n")), []byte("\r")), err
		}
	}
}
