package kafkadir

import (
	"fmt"
	"strconv"

	"github.com/kauri/kauri/internal/store/manifest"
)

// EpochsName is the file that gives the first offset of each leader epoch.
const EpochsName = manifest.EpochsName

// maxEpochsBytes is room for millions of elections.
const maxEpochsBytes = 64 << 20

// An Epoch is a leader epoch, and the first offset that its leader could write.
type Epoch struct {
	Number int32
	Start  int64
}

// ReadEpochs reads the leader epoch checkpoint. It reports false if the file is absent,
// empty, unparsable or out of order.
func ReadEpochs(dir manifest.Dir) (epochs []Epoch, ok bool, err error) {
	data, err := readIfThere(dir, EpochsName, maxEpochsBytes)
	if len(data) == 0 {
		return nil, false, err
	}
	epochs, ok = parseEpochs(data)
	for i := 1; i < len(epochs); i++ {
		if epochs[i].Number <= epochs[i-1].Number || epochs[i].Start < epochs[i-1].Start {
			return nil, false, nil
		}
	}
	return epochs, ok, nil
}

// WriteEpochs durably replaces the leader epoch checkpoint.
func WriteEpochs(dir manifest.Dir, epochs []Epoch) error {
	return replaceDurably(dir, EpochsName, formatEpochs(epochs))
}

// parseEpochs reads lines of an epoch and an offset.
func parseEpochs(data []byte) (epochs []Epoch, ok bool) {
	lines, ok := parseCheckpoint(data)
	if !ok {
		return nil, false
	}
	for _, fields := range lines {
		if len(fields) != 2 {
			return nil, false
		}
		number, numberErr := strconv.ParseInt(fields[0], 10, 32)
		start, startErr := strconv.ParseInt(fields[1], 10, 64)
		if numberErr != nil || startErr != nil {
			return nil, false
		}
		epochs = append(epochs, Epoch{int32(number), start})
	}
	return epochs, true
}

func formatEpochs(epochs []Epoch) []byte {
	data := fmt.Appendf(nil, "0\n%d\n", len(epochs))
	for _, e := range epochs {
		data = fmt.Appendf(data, "%d %d\n", e.Number, e.Start)
	}
	return data
}
