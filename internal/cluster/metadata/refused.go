package metadata

import (
	"cmp"
	"maps"
	"slices"
)

// maxRefusedTopics bounds the metadata. Beyond it, the oldest refusal is forgotten.
const maxRefusedTopics = 10_000

// NoteRefusedTopic records that a topic could not be created with the settings that a
// client asked for. A client such as MirrorMaker goes on to produce to the topic all the same,
// through any node. If that created it automatically, the default retention would delete
// records that the refused settings were to keep. The note goes when the topic is created.
type NoteRefusedTopic struct {
	Name string `json:"name"`
}

func (c NoteRefusedTopic) apply(m *Image) error {
	if err := CheckTopicName(c.Name); err != nil || m.Topic(c.Name) != nil {
		return err
	}
	m.RefusedTopics = with(m.RefusedTopics, c.Name, m.Index)
	if len(m.RefusedTopics) > maxRefusedTopics {
		byAge := func(a, b string) int { return cmp.Compare(m.RefusedTopics[a], m.RefusedTopics[b]) }
		delete(m.RefusedTopics, slices.MinFunc(slices.Collect(maps.Keys(m.RefusedTopics)), byAge))
	}
	return nil
}

// WasRefused reports whether a topic has such a note, and so must not be created automatically.
func (m *Image) WasRefused(name string) bool { return m.RefusedTopics[name] > 0 }
