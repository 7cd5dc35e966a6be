package wiretest

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Longest is as long as a string on the wire may be.
var Longest = strings.Repeat("l", math.MaxInt16)

// Overlong returns the frame of a flexible request that holds [Longest], with one
// more byte in that string. It returns nil if the frame does not have it.
func Overlong(request kmsg.Request) []byte {
	compact := func(s string) []byte { return append(binary.AppendUvarint(nil, uint64(len(s)+1)), s...) }
	frame := Frame(request, 1)
	if !request.IsFlexible() || !bytes.Contains(frame, compact(Longest)) {
		return nil
	}
	frame = bytes.Replace(frame, compact(Longest), compact(Longest+"l"), 1)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}
