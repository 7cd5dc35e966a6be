package metadata

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
)

type storedImage struct {
	facts
	Topics  []*Topic `json:"topics"`
	Deleted []ID     `json:"deleted"`
}

// MarshalJSON writes the image as a snapshot holds it.
func (m *Image) MarshalJSON() ([]byte, error) {
	deleted := func(yield func(ID) bool) { m.deleted.Ascend(yield) }
	return json.Marshal(storedImage{m.facts, slices.Collect(m.Topics()), slices.Collect(deleted)})
}

// DecodeImage reads a snapshot. It gives [manifest.ErrVersion] for that of a later release.
func DecodeImage(data []byte) (*Image, error) {
	var stored storedImage
	if err := decodeStrictly(data, &stored); err != nil {
		return nil, err
	}
	if stored.RaisedTo > LatestVersion {
		return nil, fmt.Errorf("%w: metadata of version %d, and this release reads %d", manifest.ErrVersion, stored.RaisedTo, LatestVersion)
	}
	m := NewImage()
	m.facts = stored.facts
	for _, t := range stored.Topics {
		m.put(t)
	}
	for _, id := range stored.Deleted {
		m.deleted.ReplaceOrInsert(id)
	}
	return m, nil
}
