package kafkadir

import (
	"fmt"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
)

// TopicIDName is the file that says which topic a directory belongs to.
const TopicIDName = "partition.metadata"

// WriteTopicID durably records which topic a partition directory belongs to.
func WriteTopicID(dir manifest.Dir, id string) error {
	return replaceDurably(dir, TopicIDName, []byte("version: 0\ntopic_id: "+id))
}

// ReadTopicID returns the id of a directory's topic, or "" if it names none.
func ReadTopicID(dir manifest.Dir) (string, error) {
	const maxBytes = 1 << 10
	data, err := readIfThere(dir, TopicIDName, maxBytes)
	if data == nil {
		return "", err
	}
	id, ok := parseTopicID(string(data))
	if !ok {
		return "", fmt.Errorf("%s does not name a topic id", dir.File(TopicIDName))
	}
	return id, nil
}

// parseTopicID ignores a byte order mark, white space and letter case, which an editor may change.
func parseTopicID(text string) (id string, ok bool) {
	words := strings.Fields(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), ":", " "))
	if len(words) != 4 || !strings.EqualFold(strings.Join(words[:3], " "), "version 0 topic_id") {
		return "", false
	}
	return words[3], true
}
