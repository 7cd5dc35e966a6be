package api

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/kafka/kerrors"
	"github.com/kauri/kauri/internal/replica"
)

var (
	errUnknownTopicID = kerrors.Refuse(kerr.UnknownTopicID, "no topic has this id")
	errTwice          = kerrors.Refuse(kerr.InvalidRequest, "the request names this twice")
)

// A topicRef is a topic as a request names it: by id in an API's later versions, and otherwise by
// name.
type topicRef struct {
	name string
	id   metadata.ID
	byID bool
}

func (ref topicRef) in(image *metadata.Image) (*metadata.Topic, error) {
	if ref.byID {
		if t := image.TopicByID(ref.id); t != nil {
			return t, nil
		}
		return nil, errUnknownTopicID
	}
	if t := image.Topic(ref.name); t != nil {
		return t, nil
	}
	return nil, replica.ErrUnknownPartition
}

// A partitionRef is a partition as a request names it.
type partitionRef struct {
	topicRef
	index int32
}

// replica returns this broker's replica of a partition, which may be a follower.
func (a *Node) replica(ref topicRef, index int32) (*replica.Replica, error) {
	t, err := ref.in(a.Image())
	if err != nil {
		return nil, err
	}
	return a.Replicas.Lookup(t, index)
}

// distinct returns an answer for the first item of each key. It tells answer whether the key comes again.
func distinct[T, A any, K comparable](items []T, key func(*T) K, answer func(item *T, twice bool) A) (answers []A) {
	counts := make(map[K]int, len(items))
	for i := range items {
		counts[key(&items[i])]++
	}
	for i := range items {
		if k := key(&items[i]); counts[k] > 0 {
			answers = append(answers, answer(&items[i], counts[k] > 1))
			counts[k] = 0
		}
	}
	return answers
}

// eachOnce answers each name or number once, however often a request repeats it.
func eachOnce[K comparable, A any](keys []K, answer func(K) A) []A {
	return distinct(keys, func(key *K) K { return *key }, func(key *K, _ bool) A { return answer(*key) })
}

func mapped[T, A any](items []T, convert func(T) A) []A {
	converted := make([]A, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func orEmpty(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

// beforeStorageErrors replaces KAFKA_STORAGE_ERROR, for a client too old to know it, with a code
// that it retries.
func beforeStorageErrors(code int16) int16 {
	if code == kerr.KafkaStorageError.Code {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}
