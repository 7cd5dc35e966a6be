package kafkadir

import (
	"fmt"
	"strconv"
	"strings"
)

// EpochsName is the file that gives the first offset of each leader epoch.
const EpochsName = "leader-epoch-checkpoint"

// maxEpochsBytes is room for millions of elections.
const maxEpochsBytes = 64 << 20

type epoch struct {
	number int32
	start  int64
}

// parseEpochs reads a version line, a count line, and that many lines of an
// epoch and an offset. It forgives what an editor may add.
func parseEpochs(data []byte) (epochs []epoch, ok bool) {
	var lines [][]string
	endsLine := func(r rune) bool { return r == '\n' || r == '\r' }
	for line := range strings.FieldsFuncSeq(strings.TrimPrefix(string(data), "\ufeff"), endsLine) {
		if fields := strings.Fields(line); len(fields) > 0 {
			lines = append(lines, fields)
		}
	}
	if len(lines) == 0 {
		return nil, true
	}
	if len(lines) < 2 || strings.Join(lines[0], " ") != "0" || strings.Join(lines[1], " ") != strconv.Itoa(len(lines)-2) {
		return nil, false
	}
	for _, fields := range lines[2:] {
		if len(fields) != 2 {
			return nil, false
		}
		number, numberErr := strconv.ParseInt(fields[0], 10, 32)
		start, startErr := strconv.ParseInt(fields[1], 10, 64)
		if numberErr != nil || startErr != nil {
			return nil, false
		}
		epochs = append(epochs, epoch{int32(number), start})
	}
	return epochs, true
}

func formatEpochs(epochs []epoch) []byte {
	data := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		data = fmt.Appendf(data, "%d %d\n", e.number, e.start)
	}
	return data
}
