package metadata

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
)

type storedImage struct {
	facts
	Topics  []storedTopic `json:"topics"`
	Deleted []ID          `json:"deleted"` // the oldest first
}

type storedTopic struct {
	Name       string            `json:"name"`
	ID         ID                `json:"id"`
	Settings   map[string]string `json:"settings,omitempty"`
	Partitions []*Partition      `json:"partitions"`
	Mirrored   *Mirrored         `json:"mirrored,omitempty"`
}

// MarshalJSON writes the image as a snapshot holds it.
func (m *Image) MarshalJSON() ([]byte, error) {
	stored := storedImage{facts: m.facts, Deleted: m.deleted.oldestFirst()}
	for t := range m.Topics() {
		stored.Topics = append(stored.Topics, storedTopic{t.Name, t.ID, t.Settings, slices.Concat(t.Partitions.pages...), t.Mirrored})
	}
	return json.Marshal(stored)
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
		if slices.Contains(t.Partitions, nil) {
			return nil, fmt.Errorf("a partition of the topic %s is null", t.Name)
		}
		topic := &Topic{Name: t.Name, ID: t.ID, Settings: t.Settings, Partitions: Partitions{}.plus(t.Partitions), Mirrored: t.Mirrored}
		for index, p := range topic.Partitions.All() {
			if p.targetIsInSync() {
				topic.moved = append(topic.moved, index)
			}
		}
		m.put(topic)
	}
	for _, id := range stored.Deleted {
		m.rememberDeletion(id)
	}
	return m, nil
}
