package queue

// kauri.readers has three slots, each a checksummed copy of all acknowledgements. The sound
// slot with the highest sequence number counts.
//
// Every Ack overwrites a slot and does not sync it, so a killed process repeats nothing that it
// had acknowledged. A power cut may tear that slot, so the one that was last synced is left
// alone. So is the one that is being synced, which takes the third slot: Ack never waits for a sync.

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/kauri/kauri/internal/store/manifest"
)

const (
	acksName  = manifest.QueueReadersName
	acksMagic = "kauriack"

	slotCount = 3
	slotBytes = 4 << 10
	// lengthBytes start a slot, and give the length of the block that follows.
	lengthBytes = 2
)

// The body of a slot's block is this as JSON.
type slot struct {
	Sequence int64            `json:"sequence"`
	Readers  map[string]int64 `json:"readers"` // the lowest offset that each has not acknowledged
}

func (s slot) encode() ([]byte, error) {
	body, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	block := manifest.Seal(acksMagic, body)
	if size := lengthBytes + len(block); size > slotBytes {
		return nil, fmt.Errorf("queue: the names of %d readers need %d bytes, and the most is %d", len(s.Readers), size, slotBytes)
	}
	return append(binary.BigEndian.AppendUint16(nil, uint16(len(block))), block...), nil
}

// plausible reports whether a queue could have written s, and can go on from it.
func (s slot) plausible() bool {
	const never = 1 << 62
	for _, next := range s.Readers {
		if next < 0 || next >= never {
			return false
		}
	}
	return s.Readers != nil && s.Sequence < never
}

// checkNamesFit fails if a slot would ever be too small for these readers.
func checkNamesFit(names []string) error {
	largest := slot{Sequence: math.MaxInt64, Readers: map[string]int64{}}
	for _, name := range names {
		largest.Readers[name] = math.MaxInt64
	}
	_, err := largest.encode()
	return err
}

// newestSlot decodes the file, and returns the slot that counts and its index.
func newestSlot(dir manifest.Dir, file []byte) (newest slot, index int, err error) {
	index = -1
	for i := range len(file) / slotBytes {
		stored := file[i*slotBytes:][:slotBytes]
		length := min(int(binary.BigEndian.Uint16(stored)), slotBytes-lengthBytes)
		body, err := dir.Unseal(acksName, acksMagic, stored[lengthBytes:][:length])
		if errors.Is(err, manifest.ErrVersion) {
			return slot{}, -1, err
		}
		var found slot
		if err == nil && json.Unmarshal(body, &found) == nil && found.plausible() && (index < 0 || found.Sequence > newest.Sequence) {
			newest, index = found, i
		}
	}
	if index < 0 {
		return slot{}, -1, damage("no copy of the readers' acknowledgements in " + dir.File(acksName) + " is sound")
	}
	return newest, index, nil
}
