package kafkadir

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
)

// TopicIDName is the file that says which topic a directory belongs to.
const TopicIDName = "partition.metadata"

// WriteTopicID durably marks a directory as a topic's.
func WriteTopicID(dir manifest.Dir, id string) error {
	if err := dir.Replace(TopicIDName, []byte("version: 0\ntopic_id: "+id)); err != nil {
		return err
	}
	return dir.Sync()
}

// ReadTopicID returns the id of a directory's topic, or "" if it names none.
func ReadTopicID(dir manifest.Dir) (string, error) {
	const maxBytes = 1 << 10
	data, err := dir.Read(TopicIDName, maxBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	id, ok := parseTopicID(string(data))
	if !ok {
		return "", fmt.Errorf("%s does not name a topic id", dir.File(TopicIDName))
	}
	return id, nil
}

// parseTopicID forgives what an editor may add.
func parseTopicID(text string) (id string, ok bool) {
	words := strings.Fields(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), ":", " "))
	if len(words) != 4 || !strings.EqualFold(strings.Join(words[:3], " "), "version 0 topic_id") {
		return "", false
	}
	return words[3], true
}
